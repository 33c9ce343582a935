from deepagents import create_deep_agent
from langgraph.checkpoint.memory import InMemorySaver

from support.world import did


def add(a: int, b: int) -> int:
    """Add two numbers."""
    did("tools", f"add {a} {b}")
    return a + b


graph = create_deep_agent("openai:gpt-4o", [add], system_prompt="Be brief.", checkpointer=InMemorySaver())


def chat():
    for text in ("First question", "Second question"):
        state = graph.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": "1"}})
    return [*(message.text for message in state["messages"]), *state["files"]]


if __name__ == "__main__":
    print(chat())
