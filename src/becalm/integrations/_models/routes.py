"""What each of the providers' POST routes is. Any that is not here is an effect, and a GET is a step."""

import re
from dataclasses import dataclass
from typing import Literal

Billing = Literal["tokens", "images", "speech", "audio", "video", "batch", "job", "search"]


@dataclass(frozen=True)
class Route:
    kind: Literal["model", "step", "effect"]
    billing: Billing | None = None
    """How to estimate a request that is no model call, and that is billed."""
    conversation: tuple[str, ...] = ()
    """The fields of a model call that hold its conversation."""
    name: str = "model"


READ, EFFECT = Route("step"), Route("effect")
_JOB = Route("effect", "job")
"""It starts work on the provider's side, and the answer does not say what that will cost."""

OPENAI = {
    "/chat/completions": Route("model", conversation=("messages",)),
    "/completions": Route("model", conversation=("prompt", "suffix")),
    "/responses": Route("model", conversation=("input", "previous_response_id", "conversation", "prompt")),
    "/responses/compact": Route("model", conversation=("input", "previous_response_id")),
    "/responses/input_tokens": Route(
        "model", conversation=("input", "previous_response_id", "conversation"), name="count tokens"
    ),
    "/embeddings": Route("model", conversation=("input",), name="embedding"),
    "/moderations": READ,
    "/decisions": Route("step", "tokens"),
    "/vector_stores/*/search": Route("step", "search"),
    "/images/generations": Route("step", "images"),
    "/images/edits": Route("step", "images"),
    "/images/variations": Route("step", "images"),
    "/audio/speech": Route("step", "speech"),
    "/audio/transcriptions": Route("step", "audio"),
    "/audio/translations": Route("step", "audio"),
    "/batches": Route("effect", "batch"),
    "/videos": Route("effect", "video"),
    "/videos/*/remix": Route("effect", "video"),
    "/videos/edits": Route("effect", "video"),
    "/videos/extensions": Route("effect", "video"),
    "/agents/automations/*/invocations": _JOB,
    "/agents/sessions": _JOB,
    "/agents/sessions/*/events": _JOB,
    "/containers": _JOB,
    "/evals/*/runs": _JOB,
    "/fine_tuning/alpha/graders/run": _JOB,
    "/fine_tuning/jobs": _JOB,
    "/live/sessions": _JOB,
    "/live/sessions/*/accept": _JOB,
    "/live/sessions/*/fork": _JOB,
    "/realtime/calls": _JOB,
    "/realtime/calls/*/accept": _JOB,
    "/threads/*/runs": _JOB,
    "/threads/*/runs/*/submit_tool_outputs": _JOB,
    "/threads/runs": _JOB,
}

ANTHROPIC = {
    "/v1/messages": Route("model"),
    "/v1/messages/count_tokens": Route("model", name="count tokens"),
    "/v1/messages/batches": Route("effect", "batch"),
    "/v1/deployments/*/run": _JOB,
    "/v1/dreams": _JOB,
    "/v1/sessions": _JOB,
    "/v1/sessions/*/events": _JOB,
}

_AZURE_DEPLOYMENT = re.compile(r"^/deployments/[^/]+(?=/)")


def below(base: str, path: str) -> str:
    """The route that a URL's path names, for a client with this base path. Empty if it lies elsewhere."""
    base = base.rstrip("/")
    # Azure's client puts a deployment before some routes, and takes it out of the base for the others.
    for root in (base, re.sub(r"/deployments/[^/]+$", "", base)):
        if path.startswith(f"{root}/"):
            return _AZURE_DEPLOYMENT.sub("", path.removeprefix(root))
    return ""


def find(routes: dict[str, Route], method: str, route: str) -> Route:
    if method != "POST":
        return READ if method in ("GET", "HEAD") else EFFECT
    with_ids = (each for each in routes if "*" in each and re.fullmatch(each.replace("*", "[^/]+"), route))
    return routes.get(route) or routes.get(next(with_ids, ""), EFFECT)
