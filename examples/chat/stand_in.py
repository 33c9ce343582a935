"""Not a language model: a few rules that stand in for one, so that the example runs without a key."""

import json
import re
import time
from collections.abc import Iterator

from langchain_core.language_models.chat_models import BaseChatModel, generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk

HELP = (
    "I am a stand-in for a model, and I write slowly on purpose. While I do, you can stop me, reload this page, or "
    "restart the worker, and you will still read each word once. To see a review, ask me to refund order 17."
)


def reply(messages: list[BaseMessage]) -> str:
    asked = [each.text for each in messages if each.type == "human"]
    if messages[-1].type == "tool":
        return messages[-1].text
    if len(asked) > 1 and re.search(r"remember|first", asked[-1], re.IGNORECASE):
        return f"The first thing that you wrote was: {asked[0]}"
    return HELP


def words(text: str) -> Iterator[str]:
    for word in re.findall(r"\S+\s*", text):
        time.sleep(0.15)
        yield word


class StandIn(BaseChatModel):
    model: str = "stand-in"

    @property
    def _llm_type(self) -> str:
        return "stand-in"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **options):
        order = messages[-1].type == "human" and re.search(r"refund\D*(\d{1,9})", messages[-1].text, re.IGNORECASE)
        for word in words("I will ask a colleague to approve that." if order else reply(messages)):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        if order:
            call = {"name": "refund", "args": json.dumps({"order": int(order[1])}), "id": f"call-{len(messages)}"}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[{**call, "index": 0}]))
