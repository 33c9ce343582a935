from smolagents import CodeAgent, OpenAIModel, tool
from support.llm.quick_starts.restaurants import reserve


@tool
def book_table(city: str) -> str:
    """Book a table for dinner.

    Args:
        city: Where to eat.
    """
    return reserve(city)


agent = CodeAgent(tools=[book_table], model=OpenAIModel("gpt-4o"), instructions="Be helpful.")


def main(task: str) -> str:
    return agent.run(task)
