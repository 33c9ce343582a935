"""What the API's actions accept. Fields are named as the Fleet's parameters are."""

from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from becalm.model.duration import seconds
from becalm.model.errors import BadInput
from becalm.model.names import MAX_LABELS

MAX_WAIT_S = 600
_FAULTS_NAMED = 5


def _short(duration: str) -> str:
    if seconds(duration, "timeout") > MAX_WAIT_S:
        raise BadInput("A request waits 10m at most. Send it again to wait longer")
    return duration


Duration = Annotated[str, Field(examples=["30s"])]
Wait = Annotated[Duration, AfterValidator(_short)]
Texts = Annotated[list[str], Field(fail_fast=True)]
Dollars = Annotated[str | int | float, Field(examples=["5.00"])]


class Body(BaseModel):
    # Strict, so that a misspelt field or "false" in quotes is an error and never a different action.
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

    def given(self, *leave_out: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set - {"ids", *leave_out}}


class Change(Body):
    reason: str | None = None
    dry_run: bool = False


class _Scope(Body):
    ids: Texts = Field(default=[], description="Run ids.")
    all: bool = False
    agent: str | None = None
    labels: str | dict[str, str] | None = Field(default=None, examples=["team=ops,env!=dev"])


class Runs(_Scope, Change):
    status: Texts | None = None
    since: Duration | None = None


class Standing(_Scope):
    uses: str | None = None


class Start(Body):
    agent: str
    input: Any = Field(default=[], description="An object by parameter name, or an array by position.")
    id: str | None = None
    labels: dict[str, str] | None = None


class PlaceHold(Standing):
    reason: str
    id: str | None = None
    wait: bool = True
    timeout: Wait = "2m"
    interrupt_steps: Duration | None = None
    dry_run: bool = False


class LiftHold(Change):
    hold: str
    ramp: Duration = "0s"
    wait: bool = True
    timeout: Wait = "2m"
    grant: Dollars | None = None


class Resolve(Change):
    run: str
    happened: bool
    result: Any = None
    call: str | None = None
    if_version: str | None = None


class Accept(Runs):
    name: str


class Rewind(Runs):
    to: int | None = None


class Cancel(Runs):
    clean_up: bool = False


class Prune(Runs):
    older_than: Duration


class Send(Body):
    run: str
    topic: str
    value: Any
    id: str | None = None


class ForgetWorker(Body):
    worker: str
    reason: str | None = None


class Approve(Body):
    # Neither may be null: a client's missing value must not turn into approval of something else.
    edit: dict[str, Any] = Field(default_factory=dict, min_length=1)
    if_version: str = Field(default_factory=str, description="The `version` that the reviewer saw.")
    reason: str | None = None


class Reject(Body):
    reason: str
    if_version: str | None = None


class Answer(Body):
    value: Any


class SetBudget(Standing, Change):
    name: str
    usd: Dollars | None = None
    tokens: int | None = None
    calls: int | None = None
    each_run: bool = False
    per: Literal["hour", "day", "month"] | None = None


class Named(Change):
    name: str


class Upstream(Change):
    upstream: str


class SetBreaker(Upstream):
    runs: int = 5
    within: Duration = "1m"
    percent: int = 50


class SetNotifier(_Scope, Named):
    url: str
    on: Texts | None = None
    secret: str | None = None
    console: str | None = None


class TryNotifier(Body):
    name: str
