"""Reading and mending what the program says of a conversation: its messages, its frames and its transcript."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from becalm.integrations.claude_agent_sdk.replies import Json

RESUME_PROMPT = "Go on from where you were paused."
"""The program adds this to a turn that it resumes. It is taken out again, so that a pause changes no request."""
_RESULTS_IN_FULL = ("toolUseResult", "tool_use_result")


def results_in(messages: Iterable[Json]) -> Iterator[Json]:
    """Yield the `tool_result` blocks of messages, or of frames or entries that hold one each."""
    for each in messages:
        message = each.get("message", each)
        if isinstance(message, dict) and isinstance(message.get("content"), list):
            yield from (block for block in message["content"] if block.get("type") == "tool_result")


def as_result(block: Json) -> Any:
    """Return a `tool_result` block as operators see it."""
    return {"error": block.get("content", "")} if block.get("is_error") else block.get("content", "")


def as_block(id: str, result: Any) -> Json:
    """The reverse, which also takes whatever a person, a look-up or a fake gives."""
    is_error = isinstance(result, dict) and result.keys() == {"error"}
    content = result["error"] if is_error else result
    is_blocks = isinstance(content, list) and all(isinstance(each, dict) and "type" in each for each in content)
    if not isinstance(content, str) and not (is_blocks and content):
        content = "Done." if content is None else json.dumps(content, default=str)
    return {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error}


def with_blocks(tree: Any, use: Json, result: Json) -> Any:
    """Return the tree with these in place of the two blocks of that tool call."""
    if isinstance(tree, list | tuple):
        return type(tree)(with_blocks(each, use, result) for each in tree)
    if not isinstance(tree, dict):
        return tree
    if tree.get("type") == "tool_use" and tree.get("id") == use["id"]:
        return use
    if tree.get("type") == "tool_result" and tree.get("tool_use_id") == use["id"]:
        return result
    return {key: with_blocks(each, use, result) for key, each in tree.items() if key not in _RESULTS_IN_FULL}


def without_resumes(messages: list[Json]) -> list[Json]:
    kept = []
    for message in messages:
        if message["role"] == "user" and isinstance(message["content"], list):
            message = message | {"content": _without_resumes(message["content"])}
        if message["content"] not in ([], RESUME_PROMPT):
            kept.append(message)
    return kept


def _without_resumes(blocks: list[Json]) -> list[Json]:
    kept: list[Json] = []
    for block in blocks:
        if block.get("text", "").strip() != RESUME_PROMPT:
            kept.append(block)
        elif kept:  # The program ends a text with a line break to join the next, and puts its cache mark on the last.
            unjoined = "text" in kept[-1] and block["text"] == RESUME_PROMPT
            kept[-1] = kept[-1] | ({"text": kept[-1]["text"].removesuffix("\n")} if unjoined else {})
            kept[-1] |= {"cache_control": block["cache_control"]} if "cache_control" in block else {}
    return kept


def without_cache_marks(messages: list[Json]) -> list[Json]:
    """A request may have only a few, so those of an earlier request cannot be sent again."""

    def blocks(content: Any) -> list[Json]:
        listed = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return [{key: value for key, value in block.items() if key != "cache_control"} for block in listed]

    return [message | {"content": blocks(message["content"])} for message in messages]


def shared(old: list[Json], new: list[Json]) -> int:
    """Return how many messages at the start are the same."""
    pairs = zip(old, new, strict=False)
    return next((at for at, (one, other) in enumerate(pairs) if one != other), min(len(old), len(new)))
