"""A support agent with memory, whose refunds a person approves. app.py says how to run it."""

import os
import sqlite3

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langgraph.checkpoint.sqlite import SqliteSaver
from stand_in import StandIn

import becalm
from becalm.integrations import Price
from becalm.integrations.langgraph import wrap

ORDERS = {17: "a desk lamp for $39", 18: "an office chair for $189"}
INSTRUCTIONS = f"You work in a shop's support. Be brief. This customer's orders are: {ORDERS}."


def refund(order: int) -> str:
    """Give the customer their money back."""
    if order not in ORDERS:
        return f"There is no order {order}."
    with open("refunds.txt", "a") as payments:  # In place of a payment provider.
        print(order, file=payments)
    return f"Order {order}, {ORDERS[order]}, is refunded."


model = init_chat_model("openai:gpt-4o-mini") if os.environ.get("OPENAI_API_KEY") else StandIn()
memory = SqliteSaver(sqlite3.connect("memory.db", check_same_thread=False))
graph = create_agent(model, [refund], system_prompt=INSTRUCTIONS, checkpointer=memory)

reviewed = becalm.effect(review=becalm.Review(summary="Refund order {order}"))
pausable = wrap(graph, tools={"refund": reviewed}, prices={"stand-in": Price(input=0, output=0)})


@becalm.agent
def support(thread: str) -> None:
    message = becalm.receive("message")
    becalm.emit(message)  # So that a reloaded page has both sides of the conversation.
    config = {"configurable": {"thread_id": thread}}
    with becalm.stoppable() as turn:
        for _ in pausable.stream({"messages": [message]}, config, stream_mode="messages"):
            pass  # The page gets the model's text from becalm.
    if turn.stopped:
        becalm.emit({"role": "system", "content": "You stopped this answer."})
    becalm.continue_as_new(thread)  # The graph remembers, so no replay need be longer than one turn.
