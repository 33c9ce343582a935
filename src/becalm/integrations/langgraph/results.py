"""What a tool or a node gives back to its graph, in a form that can be recorded."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_SEND
from langgraph.types import Command, Send

from becalm.integrations._tools.changes import Changes


class Writes(Changes):
    """Also what a tool writes straight to the graph's state, as deepagents does with its files."""

    def __init__(self, objects: dict[str, object], config: RunnableConfig) -> None:
        super().__init__(objects)
        self._send: Any = config.get("configurable", {}).get(CONFIG_KEY_SEND)
        self._writes: list[Any] = []

    def send(self, writes: Any) -> None:
        self._writes += map(list, writes)
        self._send(writes)

    def changes_since(self, snapshot: Any) -> dict[str, Any]:
        return super().changes_since(snapshot) | ({"writes": self._writes} if self._writes else {})

    def apply(self, changes: dict[str, Any], *, made_here: bool) -> None:
        super().apply(changes, made_here=made_here)
        if "writes" in changes and not made_here:
            self._send([tuple(write) for write in changes["writes"]])


def with_targets(result: Any, convert: Callable[[Any], Any]) -> Any:
    """A Command can be stored, but a Send in its `goto` cannot."""
    if isinstance(result, list):
        return [with_targets(part, convert) for part in result]
    if not isinstance(result, Command):
        return result
    goto = result.goto
    return replace(result, goto=type(goto)(map(convert, goto)) if isinstance(goto, list | tuple) else convert(goto))


def from_send(target: Any) -> Any:
    return {"node": target.node, "arg": target.arg, "timeout": target.timeout} if isinstance(target, Send) else target


def to_send(target: Any) -> Any:
    return Send(target["node"], target["arg"], timeout=target["timeout"]) if isinstance(target, dict) else target
