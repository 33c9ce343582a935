import json

from openai import OpenAI
from support.llm.quick_starts.restaurants import reserve

client = OpenAI()
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "name": "book_table", "parameters": CITY, "strict": False}]


def book_table(city: str) -> str:
    return reserve(city)


def main(task: str) -> str:
    items = [{"role": "user", "content": task}]
    while True:
        response = client.responses.create(model="gpt-4o", instructions="Be helpful.", input=items, tools=TOOLS)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        items += response.output
        for call in calls:
            output = book_table(**json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": output})
