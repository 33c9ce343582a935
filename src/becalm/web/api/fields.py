"""The fields of a request, from the parameters of its action."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from inspect import Parameter
from itertools import islice
from typing import Annotated, Any, Self

from fastapi import Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from becalm.fleet.actions import Action
from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput
from becalm.model.money import Usd
from becalm.model.names import MAX_LABELS
from becalm.model.scope import Where
from becalm.web.paging import Limit

MAX_WAIT_S = 600
_FAULTS_NAMED = 5

Fields = dict[str, tuple[Any, Any]]
"""By name, the type and the default, which is `...` for a field that is required."""


def _short(duration: str) -> str:
    if seconds(duration, "timeout") > MAX_WAIT_S:
        raise BadInput("A request waits 10m at most. Send it again to wait longer")
    return duration


_Duration = Annotated[str, Field(examples=["30s"])]
_Selector = Annotated[str, Field(examples=["team=ops,env!=dev"])]
_Texts = Annotated[list[str], Field(fail_fast=True)]
_AS_JSON: dict[Any, Any] = {
    object: Any,
    Duration: _Duration,
    Duration | None: _Duration | None,
    datetime | str | None: Annotated[str, Field(examples=["2027-03-01T09:00+01:00"])] | None,
    Usd | None: Annotated[str | int | float, Field(examples=["5.00"])] | None,
    Mapping[str, str] | None: dict[str, str] | None,
    str | Sequence[str] | None: _Texts | None,
    str | Mapping[str, str] | None: _Selector | dict[str, str] | None,
}
"""The Python types that JSON spells in a narrower way."""
_Repeated = Annotated[list[str] | None, Query(description="Any of these. It can be repeated.")]
_IN_A_QUERY: dict[str, Any] = {"labels": _Selector | None, "status": _Repeated, "limit": Limit, "last": Limit}
_STARTING: Fields = {
    "agent": (str, ...),
    "input": (Any, Field([], description="An object by parameter name, or an array by position.")),
}
_OF_ONE_ACTION: dict[str, Fields] = {
    "start": _STARTING,
    "start_or_send": _STARTING,
    "set_schedule": _STARTING,
    # Neither may be null: a client's missing value must not turn into approval of something else.
    "approve": {
        "edit": (dict[str, Any], Field(default_factory=dict, min_length=1)),
        "if_version": (str, Field(default_factory=str, description="The `version` that the reviewer saw.")),
    },
}


class Body(BaseModel):
    """A request's JSON. Strict, so that a misspelt field or "false" in quotes is never a different action."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _few_faults(cls, body: Any) -> Any:
        """Pydantic describes every fault, which for a million takes many seconds. A few are enough to refuse it."""
        if not isinstance(body, dict):
            return body
        if isinstance(labels := body.get("labels"), dict) and len(labels) > MAX_LABELS:
            raise ValueError(f"There can be {MAX_LABELS} labels at most")
        unknown = islice((name for name in body if name not in cls.model_fields), _FAULTS_NAMED)
        return {name: body[name] for name in (*cls.model_fields, *unknown) if name in body}

    @model_validator(mode="after")
    def _short_wait(self) -> Self:
        if getattr(self, "wait", False) and seconds(getattr(self, "ramp", 0), "ramp") > MAX_WAIT_S:
            raise BadInput('A request waits 10m at most. For a longer ramp, add "wait": false')
        return self


def of_body(action: Action[..., Any], parameters: Mapping[str, Parameter]) -> Fields:
    fields: Fields = {"ids": (_Texts, Field([], description="Run ids."))} if "ids" in parameters else {}
    for name, kind, default in _by_name(action, parameters):
        fields[name] = (Annotated[kind, AfterValidator(_short)] if name == "timeout" else kind, default)
    return fields | _OF_ONE_ACTION.get(action.name, {})


def of_query(action: Action[..., Any], parameters: Mapping[str, Parameter]) -> Fields:
    """A query spells run ids as `run`, repeated. With no scope it means every run, so it has no `all`."""
    fields: Fields = {"run": (_Repeated, None)} if "ids" in parameters else {}
    named = _by_name(action, parameters)
    return fields | {name: (_IN_A_QUERY.get(name, kind), default) for name, kind, default in named if name != "all"}


def _by_name(action: Action[..., Any], parameters: Mapping[str, Parameter]) -> Iterator[tuple[str, Any, Any]]:
    for name, each in parameters.items():
        if each.kind is each.VAR_KEYWORD:
            for part, kind in Where.__annotations__.items():
                if part not in (("status", "since") if action.standing else ("uses",)):
                    yield part, _AS_JSON.get(kind, kind), False if kind is bool else None
        elif each.kind is not each.VAR_POSITIONAL and name != "progress":
            yield name, _AS_JSON.get(each.annotation, each.annotation), _default(each)


def _default(parameter: Parameter) -> Any:
    default = parameter.default
    if parameter.annotation == Duration and isinstance(default, int):
        return f"{default}s"
    return ... if default is parameter.empty else None if type(default) is object else default
