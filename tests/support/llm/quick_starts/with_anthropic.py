from anthropic import Anthropic, beta_tool
from support.llm.quick_starts.restaurants import reserve

client = Anthropic()


@beta_tool
def book_table(city: str) -> str:
    """Book a table for dinner."""
    return reserve(city)


def main(task: str) -> str:
    messages = [{"role": "user", "content": task}]
    runner = client.beta.messages.tool_runner(
        model="claude-haiku-4-5", max_tokens=500, system="Be helpful.", messages=messages, tools=[book_table]
    )
    return runner.until_done().content[0].text
