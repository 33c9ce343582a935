"""Every route and usage field of the installed SDKs is classified, so that an upgrade cannot bring one in unseen."""

import ast
import importlib
import re
import typing
from pathlib import Path

import anthropic
import openai
import pydantic
import pytest

from becalm.integrations._models import routes, usage
from becalm.integrations._models.prices import _STAND_IN_FACTOR

UNBILLED_EFFECTS = Path(__file__).with_name("unbilled_effects.txt")
TABLES = {"openai": routes.OPENAI, "anthropic": routes.ANTHROPIC}

NOT_COUNTED = {
    "inside a count that has the same price": r"""
        total_tokens | .*text_tokens | .*prediction_tokens | .*ttl_30m_tokens | .*ephemeral_5m_input_tokens""",
    "free": r"server_tool_use\.web_fetch_requests",
    "no amount": r"type | fallback_credit\..*",
    "read by items_in": r"iterations\.(type|model)",
}
CHARGED_AS_THEY_START = r"""
    openai\.types\.(batch|evals|fine_tuning|live|realtime|beta\.(threads|realtime|agents?|.*session)).*
    | anthropic\.types\.beta\.(sessions|.*beta_managed_agents|beta_dream).*"""
"""Jobs, which get an estimate. Their usage comes later, in reads that any run may make any number of times."""
REPORTS = r".*\.(admin|organization|organizations)\..*"
FREE_OUTPUT = """
    additional_tools apply_patch_call clock_call compaction computer_call configuration_update current_time_reminder
    custom_tool_call function_call local_shell_call mcp_approval_request mcp_approval_response mcp_call mcp_list_tools
    message program reasoning reasoning_deadline shell_call tool_search_call tool_search video_metadata_call
    video_read_call"""
"""The kinds of a response's output that cost only their tokens."""


def post_routes(sdk):
    for file in (Path(sdk.__file__).parent / "resources").rglob("*.py"):
        text = file.read_text()
        for call in ast.walk(ast.parse(text)) if "post" in text else ():
            if isinstance(call, ast.Call) and _is_post(call):
                paths = [each.value for each in ast.walk(call.args[0]) if isinstance(each, ast.Constant)]
                assert paths, f"{file}:{call.lineno} has no route that this test can read."
                yield re.sub(r"\{\w+\}", "*", paths[0].partition("?")[0])


def _is_post(call):
    named = any(each.arg == "method" and getattr(each.value, "value", "") == "post" for each in call.keywords)
    return call.args and (named or getattr(call.func, "attr", "") == "_post")


def leaves(annotation, path=()):
    """The path and the type of each plain field."""
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        annotation.model_rebuild()
        for name, field in annotation.model_fields.items():
            yield from leaves(field.annotation, (*path, name))
    elif (parts := typing.get_args(annotation)) and typing.get_origin(annotation) is not typing.Literal:
        for part in parts[: 1 if typing.get_origin(annotation) is typing.Annotated else None]:
            yield from leaves(part, path) if part is not type(None) else ()
    else:
        yield ".".join(path), annotation


def usage_fields(sdk):
    """Each field under a `usage` or a `tool_usage`, with the module of the type that has it."""
    root = Path(sdk.__file__).parent
    for file in (root / "types").rglob("*.py"):
        name = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        if re.fullmatch(f"{CHARGED_AS_THEY_START}|{REPORTS}", name, re.VERBOSE):
            continue
        if re.search(r"^    (tool_)?usage:", file.read_text(), re.MULTILINE):
            for kind in list(vars(importlib.import_module(name)).values()):
                if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel) and kind.__module__ == name:
                    for field in kind.model_fields.keys() & {"usage", "tool_usage"}:
                        yield from ((name, path) for path, _ in leaves(kind.model_fields[field].annotation))


@pytest.mark.parametrize("sdk", [openai, anthropic], ids=lambda sdk: sdk.__name__)
def test_every_post_route_is_classified(sdk):
    """Put a new one in _routes.py if it is billed or can be repeated, and otherwise in unbilled_effects.txt."""
    lines = (line.split() for line in UNBILLED_EFFECTS.read_text().splitlines())
    unbilled, table = {route for name, route in lines if name == sdk.__name__}, TABLES[sdk.__name__]
    assert set(post_routes(sdk)) == unbilled | table.keys()
    assert [route for route in unbilled if routes.find(table, "POST", route.replace("*", "id")) != routes.EFFECT] == []


@pytest.mark.parametrize("sdk", [openai, anthropic], ids=lambda sdk: sdk.__name__)
def test_every_usage_field_is_counted_or_has_a_reason_not_to_be(sdk):
    def is_classified(path):
        inner = re.sub(r"^(iterations|image_gen)\.", "", path)  # Each of those is a usage of its own.
        read = inner in usage.COUNTS or inner in usage.TERMS or path == "web_search.num_requests"
        return read or any(
            re.fullmatch(fields, each, re.VERBOSE) for fields in NOT_COUNTED.values() for each in (path, inner)
        )

    found = set(usage_fields(sdk))
    assert {"input_tokens", "output_tokens"} <= {path for _, path in found}
    assert sorted((module, path) for module, path in found if not is_classified(path)) == []
    assert set(usage.TERMS) == _STAND_IN_FACTOR.keys()


def test_every_kind_of_output_is_charged_or_known_to_cost_only_its_tokens():
    items = typing.get_args(typing.get_args(openai.types.responses.ResponseOutputItem)[0])
    kinds = {kind for item in items for kind in typing.get_args(item.model_fields["type"].annotation)}
    assert {kind.removesuffix("_output") for kind in kinds} == {*FREE_OUTPUT.split(), *usage._HOSTED_CALLS}
