from langchain.chat_models import init_chat_model
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph

from support.world import did


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    did("tools", f"add {a} {b}")
    return a + b


tools = {"add": add}
model = init_chat_model("openai:gpt-4o").bind_tools([add])


def think(state):
    return {"messages": [model.invoke([("system", "Be brief."), *state["messages"]])]}


def use_tools(state):
    return {"messages": [tools[call["name"]].invoke(call) for call in state["messages"][-1].tool_calls]}


def route(state):
    return "use_tools" if state["messages"][-1].tool_calls else END


builder = StateGraph(MessagesState).add_node(think).add_node(use_tools)
builder.add_edge(START, "think").add_conditional_edges("think", route).add_edge("use_tools", "think")
graph = builder.compile(checkpointer=InMemorySaver())


def chat():
    for text in ("First question", "Second question"):
        state = graph.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": "1"}})
    return [message.text for message in state["messages"]]


if __name__ == "__main__":
    print(chat())
