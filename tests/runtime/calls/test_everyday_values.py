"""What calls commonly return or raise is recorded, loads in a new process, and gives no secret away."""

import gzip
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx
import httpx2
import pydantic
import pytest
import requests
from support.embedded import work
from support.world import did, lines

import becalm
from becalm.worker import logs

KEY = "hunter2/é +x"
CLIENTS = {"httpx": httpx, "httpx2": httpx2, "requests": requests, "aiohttp": aiohttp}


class Upstream(BaseHTTPRequestHandler):
    def do_GET(self):
        did("requests", self.path)
        body = gzip.compress(b'{"code": "gone"}')
        self.send_response(404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "7")
        self.send_header("Set-Cookie", "session=hunter2")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def upstream(world):
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/orders"
        server.shutdown()


async def get(client, address, params):
    options = {"params": params, "headers": {"Authorization": "Bearer hunter2"}}
    if client == "aiohttp":
        async with aiohttp.ClientSession() as session, session.get(address, **options) as response:
            await response.read()
            return response
    with requests.Session() if client == "requests" else CLIENTS[client].Client(trust_env=False) as session:
        if client == "requests":
            session.trust_env = False
        return session.get(address, **options)


def everything_kept(fleet, caplog):
    with fleet._store.read() as tx:
        tables = [tx.run(f"SELECT * FROM {table}") for table in ("journal", "runs", "events", "holds", "reviews")]
    return repr([tables, fleet.show("r"), fleet.export("r"), caplog.text])


@pytest.mark.parametrize("client", CLIENTS)
def test_an_http_error_and_a_response_keep_status_safe_headers_and_body(fleet, url, upstream, client, caplog):
    @becalm.effect
    async def post(key):
        return await get(client, upstream, {"q": key.get_secret_value(), "page": "2"})

    @becalm.step
    async def fetch():
        (await get(client, upstream, {"api_key": KEY})).raise_for_status()

    @becalm.agent
    async def caller():
        response = await post(pydantic.SecretStr(KEY))
        status, body = (
            (response.status, await response.json()) if client == "aiohttp" else (response.status_code, response.json())
        )
        did("seen", [status, response.headers["retry-after"], body, "page=2" in str(response.url)])
        try:
            await fetch()
        except aiohttp.ClientResponseError as error:
            did("seen", [error.status, error.headers["retry-after"], body, error.request_info.method == "GET"])
        except (httpx.HTTPStatusError, httpx2.HTTPStatusError, requests.HTTPError) as error:
            answer = error.response
            did(
                "seen",
                [answer.status_code, answer.headers["retry-after"], answer.json(), error.request.method == "GET"],
            )
        await becalm.receive("go")

    assert becalm.run(caller, id="r", url=url).status == "waiting"
    fleet.send("r", "go", None)
    assert becalm.run(caller, id="r", url=url).status == "done"
    assert lines("seen") == [str([404, "7", {"code": "gone"}, True])] * 4
    assert len(lines("requests")) == 2
    assert "hunter2" not in everything_kept(fleet, caplog)


@pytest.mark.parametrize("kind", ["step", "effect", "look-up"])
@pytest.mark.parametrize("given", ["secret", "ignored", "default", "client"])
def test_a_key_that_an_error_repeats_is_kept_nowhere(fleet, url, upstream, caplog, kind, given):
    class Client:
        def __init__(self):
            self.api_key, self.name = KEY, "orders"

    async def send(key=pydantic.SecretStr(KEY), plain=None):  # noqa: B008
        text = getattr(plain, "api_key", plain) or key.get_secret_value()
        try:
            (await get("httpx", upstream, {"q": text})).raise_for_status()
        except httpx.HTTPStatusError as error:
            logging.getLogger("shop").exception("It failed with %s", text)
            raise error from KeyError(text.encode())

    async def look_up(_, key, plain):
        await send(key, plain)

    options = {"reconcile": look_up} if kind == "look-up" else {}
    call = (becalm.step if kind == "step" else becalm.effect)(ignore="plain", **options)(send)

    @becalm.agent
    async def caller():
        arguments = {"secret": {"key": pydantic.SecretStr(KEY)}, "ignored": {"plain": KEY}, "default": {}}
        await call(**arguments.get(given, {"plain": Client()}))

    logs.stamp_records()  # As `becalm worker` does.
    caplog.set_level(logging.INFO)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("becalm.runtime.calls.look_ups.LOOK_UPS", becalm.Retry(attempts=1))
        run = becalm.run(caller, id="r", url=url)
    assert run.status == ("failed" if kind == "step" else "in_doubt")
    assert "404 Not Found" in run.because and "/orders?q=**********" in run.because
    assert "hunter2" in lines("requests")[0]
    assert "hunter2" not in everything_kept(fleet, caplog)


AGENTS = """
from typing import Annotated, Any, Generic, Literal, TypeVar
import pydantic

T = TypeVar("T")

class Reply(pydantic.BaseModel, Generic[T]):
    value: T

class Money:
    def __init__(self, cents):
        self.cents = cents
    def __repr__(self):
        return f"Money({self.cents})"

becalm.register_type(Money, dump=lambda money: money.cents, load=Money)

@becalm.effect
async def make():
    import numpy, pandas, stripe
    from offers import Offer
    did("made", "all")
    return [
        Reply[int | None](value=1),
        Reply[Literal["a"]](value="a"),
        Reply[Annotated[int, "n"]](value=1),
        Reply[dict[str, Any]](value={}),
        Reply[Reply[Literal[1]] | None](value={"value": 1}),
        Offer(5),
        Money(5),
        numpy.float64(0.5),
        pandas.DataFrame({"n": [1]}),
        stripe.Charge.construct_from({"id": "ch_1", "amount": 5}, "sk_test").amount,
        stripe.Charge.construct_from({"id": "ch_1", "amount": 5}, "sk_test"),
    ]

@becalm.effect
async def use(values):
    did("used", "all")

@becalm.agent
async def maker():
    values = await make()
    did("seen", ascii([*values[:-1], type(values[-1]), values[-1].id, values[0] == Reply(value=1)]).split())
    await use(values)
    await becalm.receive("go")
    return values
"""


def test_whatever_is_recorded_loads_in_a_new_process_and_is_the_same_argument_there(fleet, cli):
    cli.write("import dataclasses\n@dataclasses.dataclass\nclass Offer:\n    cents: int\n", "offers.py")
    cli.write(AGENTS)
    fleet.start("maker", id="r")
    cli.work()
    fleet.send("r", "go", None)
    cli.work()
    run = fleet.show("r")
    assert (run.status, run.because, lines("made"), lines("used")) == ("done", None, ["all"], ["all"])
    (seen,) = set(lines("seen"))
    assert len(lines("seen")) > 1 and "Money(5)" in seen and "np.float64(0.5)" in seen
    assert run.result[5:8] == [{"cents": 5}, 5, 0.5]


def test_an_object_that_holds_a_response_is_still_left_out_as_self(fleet, url, world):
    class Shop(pydantic.BaseModel, arbitrary_types_allowed=True):
        last: httpx.Response

        @becalm.effect
        async def charge(self):
            did("charges", 1)

    @becalm.agent
    async def buyer():
        await Shop(last=httpx.Response(200 + len(lines("charges")))).charge()
        await becalm.receive("go")

    becalm.run(buyer, id="r", url=url)
    fleet.send("r", "go", None)
    work(url, buyer)
    assert (fleet.show("r").status, lines("charges")) == ("done", ["1"])
