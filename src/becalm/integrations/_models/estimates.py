"""What a request that is no model call may cost, for its reservation and for when its answer does not say."""

from collections.abc import Mapping, Sequence
from email import message_from_bytes, policy
from typing import Any

from becalm.integrations._models.answers import json_object
from becalm.integrations._models.conversations import USUAL_OUTPUT_TOKENS, output_limit, tokens_in
from becalm.integrations._models.prices import Item
from becalm.integrations._models.routes import Billing
from becalm.integrations._models.usage import mapping, objects

AUDIO_BYTES_A_SECOND = 4000
"""Speech at 32 kbit/s. Most files take more, so this errs towards a longer one."""
USUAL_VIDEO_SECONDS = 12
_BATCH = {"processing": "batch"}


def estimate(billing: Billing, fields: Mapping[str, Any], uploads: Mapping[str, Sequence[Item]]) -> Sequence[Item]:
    """`uploads` has the estimates for the batch files that this client has uploaded, by their ids."""
    counts: dict[str, float] = {"jobs": 1}
    match billing:
        case "batch":
            listed = [mapping(each.get("params")) for each in objects(fields.get("requests"))]
            if items := _batch(listed) or uploads.get(str(fields.get("input_file_id"))):
                return items
        case "tokens":
            counts = {"input_tokens": tokens_in(fields), "output_tokens": USUAL_OUTPUT_TOKENS}
        case "images":
            counts = {"images": _whole_number(fields.get("n"), 1)}
        case "speech":
            counts = {"input_characters": len(str(fields.get("input", "")))}
        case "audio":
            seconds = -(-len(fields.get("file", b"")) // AUDIO_BYTES_A_SECOND)
            counts = {"audio_seconds": seconds, "input_audio_seconds": seconds}
        case "video":
            counts = {"video_seconds": _whole_number(fields.get("seconds"), USUAL_VIDEO_SECONDS)}
        case "search":
            counts = {"storage_searches": 1}
    return [Item(counts, estimated=True)]


def batch_file(content: bytes) -> list[Item]:
    """The estimate for a batch that is made from this file."""
    lines = (json_object(line) or {} for line in content.splitlines())
    return _batch([line["body"] for line in lines if isinstance(line.get("body"), dict)])


def form_fields(content_type: str, content: bytes) -> dict[str, Any]:
    """The fields of an upload: files as bytes, and the others as text."""
    form = message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + content, policy=policy.HTTP)
    fields = {}
    for part in form.iter_parts():
        value: Any = part.get_payload(decode=True) or b""
        name = str(part.get_param("name", header="content-disposition"))
        fields[name] = value if part.get_filename() else value.decode(errors="replace")
    return fields


def _batch(bodies: list[dict[str, Any]]) -> list[Item]:
    """One item for each model, as if every request used all the output that it may."""
    totals: dict[str, dict[str, float]] = {}
    for body in bodies:
        counts = totals.setdefault(str(body.get("model", "unnamed")), {"input_tokens": 0, "output_tokens": 0})
        counts["input_tokens"] += tokens_in(body)
        counts["output_tokens"] += output_limit(body) or USUAL_OUTPUT_TOKENS
    return [Item(counts, model, _BATCH, estimated=True, other_model=True) for model, counts in totals.items()]


def _whole_number(value: object, default: int) -> int:
    return int(str(value)) if str(value).isdecimal() else default
