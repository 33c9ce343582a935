"""A server on loopback that holds one program's requests until a call answers them."""

import asyncio
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import h11

from becalm.integrations._models.answers import json_object
from becalm.integrations.claude_agent_sdk.replies import Json, as_stream

MESSAGES, COUNT_TOKENS = "/v1/messages", "/v1/messages/count_tokens"
MAX_BODY_BYTES = 64 * 2**20
READ_BYTES = 2**18


@dataclass(eq=False)
class Held:
    """A request that waits for its answer."""

    target: str
    headers: dict[str, str]
    body: Json
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter

    @property
    def counts_tokens(self) -> bool:
        return self.target.startswith(COUNT_TOKENS)

    @property
    def is_open(self) -> bool:
        return not self._reader.at_eof() and not self._writer.is_closing()

    def answer(self, message: Json) -> None:
        if self.body.get("stream"):
            _send(self._writer, 200, as_stream(message), "text/event-stream")
        else:
            _send(self._writer, 200, json.dumps(message).encode())

    def refuse(self, status: int, body: str) -> None:
        _send(self._writer, status, body.encode(errors="replace"))


class Proxy:
    """It answers only to its own key, which is of no use anywhere else."""

    url: str

    def __init__(self, on_request: Callable[[Held], None]) -> None:
        self.key = f"becalm-{secrets.token_hex(24)}"
        self._on_request = on_request
        self._writers: set[asyncio.StreamWriter] = set()

    async def __aenter__(self) -> None:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def __aexit__(self, *error: object) -> None:
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers = {each for each in self._writers if not each.is_closing()} | {writer}
        with suppress(h11.RemoteProtocolError, ConnectionError):
            if (held := await self._read(reader, writer)) is not None:
                return self._on_request(held)
        return writer.close()

    async def _read(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Held | None:
        connection, content = h11.Connection(h11.SERVER), bytearray()

        async def next_event() -> object:
            while (event := connection.next_event()) is h11.NEED_DATA:
                connection.receive_data(await reader.read(READ_BYTES))
            return event

        if not isinstance(request := await next_event(), h11.Request):
            return None
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        if not secrets.compare_digest(headers.get("x-api-key", "").encode(), self.key.encode()):
            return _turn_down(writer, 401, "This proxy serves one session, and that is not its key.")
        while isinstance(data := await next_event(), h11.Data):
            content += data.data
            if len(content) > MAX_BODY_BYTES:
                return _turn_down(writer, 413, "The request is too large.")
        target = request.target.decode()
        if request.method != b"POST" or target.partition("?")[0] not in (MESSAGES, COUNT_TOKENS):
            return _turn_down(writer, 404, "becalm passes on only requests to a model.")
        if not isinstance((body := json_object(bytes(content)) or {}).get("messages"), list):
            return _turn_down(writer, 400, "The request has no messages.")
        return Held(target, headers, body, reader, writer)


def error_body(message: str) -> str:
    return json.dumps({"type": "error", "error": {"type": "api_error", "message": message}})


def _turn_down(writer: asyncio.StreamWriter, status: int, message: str) -> Held | None:
    _send(writer, status, error_body(message).encode())
    return None


def _send(writer: asyncio.StreamWriter, status: int, content: bytes, kind: str = "application/json") -> None:
    # What is worth sending again has been by now, through the gate.
    headers = {"content-type": kind, "content-length": len(content), "connection": "close", "x-should-retry": "false"}
    head = h11.Response(status_code=status, headers=[(name, str(value)) for name, value in headers.items()])
    if not writer.is_closing():
        writer.write(h11.Connection(h11.SERVER).send(head) + content)
        writer.close()
