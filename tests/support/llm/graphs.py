"""Small LangGraph graphs."""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph


class State(TypedDict):
    said: Annotated[list, operator.add]


def graph_of(*, parallel=False, checkpointer=None, store=None, options=None, **nodes):
    builder, before = StateGraph(State), START
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(before, name)
        before = START if parallel else name
    return builder.compile(checkpointer, store=store, **options or {})


def reply(fleet, question, value):
    [review] = [review for review in fleet.reviews() if review.args["question"] == question]
    fleet.answer(review.id, value)
