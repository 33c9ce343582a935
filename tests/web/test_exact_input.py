"""What people type reaches the agent as they typed it, from every interface, unless it is a secret."""

import dataclasses
import datetime as dt
import inspect
import json
from decimal import Decimal
from typing import Any

import pydantic
import pytest
from support import in_process
from support.embedded import advance_clock, work
from support.world import did, lines

import becalm
from becalm.errors import BadInput
from becalm.journal import codec
from becalm.store.runs import runs

AMOUNTS = "[12345678901234567.89, 19.90]"
EXACT = "[Decimal('12345678901234567.89'), Decimal('19.90')]"


@becalm.effect(review=becalm.Review(editable=["amounts"]))
async def pay(amounts: list[Decimal]) -> list[Decimal]:
    did("paid", amounts)
    raise ConnectionError


@becalm.agent
async def treasurer(amounts: list[Decimal]):
    did("input", amounts)
    did("answer", await becalm.ask("How much?", list[Decimal]))
    did("result", await pay([Decimal(1)]))


@pytest.mark.parametrize("published", [True, False], ids=["schema", "no schema"])
@pytest.mark.parametrize("interface", ["command", "http"])
def test_a_json_number_reaches_a_decimal_with_every_digit(fleet, url, site, world, interface, published):
    def give(command, path, body):
        if interface == "command":
            done = in_process.command(url, *command)
            assert done.exit_code == 0, done.stderr
        else:
            headers = {"content-type": "application/json"}
            reply = site.client().post(f"/api/v1/{path}", content=body, headers=headers)
            assert reply.status_code == 200, reply.text
        work(url, treasurer)

    if published:
        work(url, treasurer)
    named = f'{{"amounts": {AMOUNTS}}}'
    for _ in range(2):
        give(
            ["start", "treasurer", "--id", "r", "--input", named],
            "runs",
            f'{{"agent": "treasurer", "id": "r", "input": {named}}}',
        )
    (question,) = fleet.reviews()
    give(["answer", question.id, AMOUNTS], f"reviews/{question.id}/answer", f'{{"value": {AMOUNTS}}}')
    (review,) = fleet.reviews()
    give(["approve", review.id, "--edit", named], f"reviews/{review.id}/approve", f'{{"edit": {named}}}')
    give(
        ["resolve", "r", "--happened", "--result", AMOUNTS],
        "resolve",
        f'{{"run": "r", "happened": true, "result": {AMOUNTS}}}',
    )
    assert [set(lines(log)) for log in ("input", "answer", "result")] == [{EXACT}] * 3
    assert lines("paid") == [EXACT]
    shown = ["12345678901234567.89", 19.9]
    assert fleet.show("r").input == fleet.review(review.id).args == {"amounts": shown}
    assert fleet.review(question.id).answer == shown


@dataclasses.dataclass(frozen=True)
class Line:
    price: Decimal
    note: Any


class Invoice(pydantic.BaseModel, strict=True):
    total: Decimal
    due: dt.date
    lines: tuple[Line, ...]
    extra: dict


@becalm.agent
async def biller(invoice: Invoice, rate: float, anything, prices: list[Decimal]):
    message = await becalm.receive("go")
    others = [invoice.lines[0].note, invoice.extra["n"], rate, anything[0], message]
    did("seen", [invoice.total, invoice.lines[0].price, prices, {type(each) for each in others}])


@pytest.mark.parametrize("format", [1, 2])
def test_only_a_decimal_gets_the_digits_and_a_run_of_format_1_keeps_its_input(fleet, url, world, tmp_path, format):
    invoice = '{"total": 1.10, "due": "2030-01-31", "lines": [{"price": 2.20, "note": 1.50}], "extra": {"n": 1.50}}'
    row = f'{{"id": "r", "invoice": {invoice}, "rate": 1.50, "anything": [1.50], "prices": "[3.30]"}}'
    if format == 1:
        start = {"is": "start", "run": "r", "agent": "biller", "input": json.loads(row), "json": True, "nonce": "0"}
        with fleet._store.write() as tx:
            runs.create(tx, [runs.NewRun("r", "biller", {}, codec.dumps(start))])
    (tmp_path / "rows.jsonl").write_text(row)
    fleet.start_from("biller", tmp_path / "rows.jsonl")
    in_process.command(url, "send", "r", "go", "1.50")
    work(url, biller)
    exact = "[Decimal('1.10'), Decimal('2.20'), [Decimal('3.30')], {<class 'float'>}]"
    assert lines("seen") == [exact if format == 2 else exact.replace("0'", "'")]


class Login(pydantic.BaseModel):
    user: str
    password: pydantic.SecretStr | None = None


@becalm.agent
async def signer(
    key: pydantic.SecretStr = pydantic.SecretStr("default"),  # noqa: B008
    logins: list[Login] = (),
    pin: pydantic.Secret[str] | None = None,
):
    did("signed", key.get_secret_value())


SECRETS = [{"key": "hunter2"}, {"logins": [{"user": "ops", "password": "hunter2"}]}, {"pin": "hunter2"}]


def test_a_secret_in_the_input_is_refused_before_it_is_stored(fleet, url, site, world, tmp_path):
    work(url, signer)
    (tmp_path / "rows.csv").write_text('logins\n"[{""user"": ""ops"", ""password"": ""hunter2""}]"\n')
    said = [in_process.command(url, "start", "signer", "--from", tmp_path / "rows.csv").stderr]
    for input in SECRETS:
        said.append(in_process.command(url, "start", "signer", "--input", json.dumps(input)).stderr)
        said.append(site.client().post("/api/v1/runs", json={"agent": "signer", "input": input}).text)
    with pytest.raises(BadInput, match="a secret in key"):
        fleet.start(signer, "hunter2")
    assert all("is given a secret in" in text and "hunter2" not in text for text in said), said
    assert fleet.ls() == []
    assert becalm.run(signer, input={"logins": [{"user": "ops"}]}, url=url).status == "done"
    assert lines("signed") == ["default"]


def test_a_secret_that_was_stored_before_the_schema_was_known_is_not_shown_or_used(fleet, url, site, world):
    ids = [fleet.start("signer", input=input).id for input in SECRETS]
    work(url, signer)
    for id in ids:
        shown = site.client("viewer").get(f"/runs/{id}").text + repr(fleet.show(id))
        assert "replace the secret" in shown and "hunter2" not in shown
    assert lines("signed") == []


def test_a_pruned_id_is_a_conflict(fleet, url, site, world):
    becalm.run(signer, id="r", url=url)
    advance_clock(fleet, 60)
    fleet.prune(older_than="1s")
    assert site.client().post("/api/v1/runs", json={"agent": "signer", "id": "r"}).status_code == 409
    work(url, signer)
    assert lines("signed") == ["default"]


@pytest.mark.parametrize(
    "body",
    [{f"k{n}": 1 for n in range(1000)}, {"ids": [1] * 1000}, {"labels": {f"k{n}": 1 for n in range(1000)}}],
    ids=["keys", "ids", "labels"],
)
def test_a_body_with_many_faults_is_refused_for_its_first_few(body):
    from becalm.web.api.routes import router

    (cancel,) = (route for route in router.routes if route.operation_id == "cancel")
    with pytest.raises(pydantic.ValidationError) as caught:
        inspect.signature(cancel.endpoint).parameters["body"].annotation.model_validate(body)
    assert caught.value.error_count() <= 5
