"""The providers' wire formats, with what only these tests need: reading a conversation, and failing."""

from becalm.testing import wires
from becalm.testing.wires import CACHED, FRESH, OUTPUT, TOKENS, Answer

__all__ = ["BY_PATH", "CACHED", "FRESH", "OUTPUT", "TOKENS", "Answer"]


def text_of(content):
    if isinstance(content, list):
        return " ".join(text_of(block.get("text", block.get("content", ""))) for block in content)
    return content or ""


class Chat(wires.Chat):
    def read(self, body):
        """The user's prompt, and the tools' results."""
        messages = body["messages"]
        prompt = next(text_of(m["content"]) for m in messages if m["role"] == "user")
        return prompt, [text_of(m["content"]) for m in messages if m["role"] == "tool"]

    def failure(self, answer):
        """The event that ends a stream which has gone wrong."""
        return None, {"error": {"type": "server_error", "message": "Overloaded"}}


class Responses(wires.Responses):
    def read(self, body):
        items = body["input"] if isinstance(body["input"], list) else [{"role": "user", "content": body["input"]}]
        prompt = next(text_of(item["content"]) for item in items if item.get("role") == "user")
        return prompt, [text_of(item["output"]) for item in items if item.get("type") == "function_call_output"]

    def failure(self, answer):
        failed = {"status": "failed", "output": [], "usage": None}
        response = self.whole(answer) | failed | {"error": {"code": "server_error", "message": "Overloaded"}}
        return "response.failed", {"type": "response.failed", "sequence_number": 99, "response": response}


class Anthropic(wires.Anthropic):
    def read(self, body):
        blocks = [block for m in body["messages"] if isinstance(m["content"], list) for block in m["content"]]
        results = [text_of(block["content"]) for block in blocks if block["type"] == "tool_result"]
        return text_of(body["messages"][0]["content"]), results

    def failure(self, answer):
        return "error", {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


BY_PATH = {"/v1/chat/completions": Chat(), "/v1/responses": Responses(), "/v1/messages": Anthropic()}
