"""A turn's totals, from the recorded answers. The program's own count only its share, and each piece as an answer."""

from decimal import Decimal

import claude_agent_sdk as sdk

from becalm.integrations.claude_agent_sdk.replies import Json

_COUNTS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
}


def used_by(answer: Json) -> Json:
    usage = answer["message"].get("usage") or {}
    counts = {name: usage.get(name) or 0 for name in _COUNTS}
    return {"model": answer["message"].get("model"), "usd": answer["usd"], "counts": counts}


class Totals:
    def __init__(self) -> None:
        self.turns = 0
        """The answers in the session's own conversation."""
        self.used: list[Json] = []

    def limit_reached(self, options: sdk.ClaudeAgentOptions, session: str, *, in_subagent: bool) -> Json | None:
        """Return the result that ends the turn, if the options allow no further request."""
        if options.max_budget_usd is not None and _usd(self.used) >= options.max_budget_usd:
            kind, text = "error_max_budget_usd", f"Reached maximum budget (${options.max_budget_usd})"
        elif options.max_turns and self.turns >= options.max_turns and not in_subagent:
            kind, text = "error_max_turns", f"Reached maximum number of turns ({options.max_turns})"
        else:
            return None
        frame = {"type": "result", "subtype": kind, "is_error": True, "errors": [text], "session_id": session}
        return self.in_result(frame | {"duration_ms": 0, "duration_api_ms": 0})

    def in_result(self, frame: Json) -> Json:
        by_model = {}
        for model in dict.fromkeys(each["model"] for each in self.used):
            used = [each for each in self.used if each["model"] == model]
            counts = {_COUNTS[name]: count for name, count in _counts(used).items()}
            by_model[model] = frame.get("modelUsage", {}).get(model, {}) | counts | {"costUSD": _usd(used)}
        totals = {"total_cost_usd": _usd(self.used), "usage": _counts(self.used), "modelUsage": by_model}
        return frame | totals | {"num_turns": self.turns}


def _usd(used: list[Json]) -> float:
    return float(sum((each["usd"] for each in used), Decimal(0)))


def _counts(used: list[Json]) -> dict[str, int]:
    return {name: sum(each["counts"][name] for each in used) for name in _COUNTS}
