"""The responses of httpx, httpx2, requests and aiohttp, and what their errors hold.

Of a request, only the method and the URL are kept: its headers and its body are where credentials travel.
"""

import re
from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from importlib import import_module
from typing import Any

from becalm.journal.added import Added, Fields, by_tag
from becalm.journal.masking import Mask, without_credentials

MAX_ERROR_BODY_CHARS = 2**19
_UNSAFE_HEADER = re.compile(
    r"cookie|authorization|authentication-info|secret|password|session|signature|api-?key|jwt|^x-auth"
    r"|(?<!page-)(?<!next-)(?<!continuation-)token$",
    re.IGNORECASE,
)


def tag_of(cls: type) -> str:
    return f"{cls.__module__.partition('.')[0]}.{cls.__qualname__}"


def _safe(headers: Iterable[tuple[str, str]]) -> list[list[str]]:
    return [[str(name), str(text)] for name, text in headers if not _UNSAFE_HEADER.search(name)]


def _request(method: str | None, url: object) -> Fields:
    return {"value": {"method": method, "url": None if url is None else without_credentials(str(url))}}


def _response(request: Fields, status: int, headers: Iterable[tuple[str, str]], body: bytes | None) -> Fields:
    """`body` is None if it was never read. Reading it now could block, or never end."""
    try:
        readable: str | bytes | None = None if body is None else body.decode()
    except UnicodeDecodeError:
        readable = body
    return {"value": {**request["value"], "status": status, "headers": _safe(headers), "body": readable}}


def _trim(kept: Fields, mask: Mask | None, in_error: bool) -> None:
    value = kept["value"]
    if mask and value["url"]:
        value["url"] = mask(value["url"])
    if in_error and value["body"]:  # Or a large body would cost the error its status too.
        value["body"] = value["body"][:MAX_ERROR_BODY_CHARS]


def _body(kept: Fields) -> Any:
    body = kept["value"]["body"]
    return body.encode() if isinstance(body, str) else body


def _dump_httpx(response: Any) -> Fields:
    request, state = response._request, vars(response)
    asked = _request(request.method, request.url) if request else _request(None, None)
    return {
        **_response(asked, response.status_code, response.headers.multi_items(), state.get("_content")),
        "reason": response.reason_phrase,
        "version": response.http_version,
        "encoding": response.encoding,
        "elapsed": state.get("_elapsed"),
        "history": list(response.history),
    }


def _load_httpx(package: str, kept: Fields) -> object:
    httpx, value, body = import_module(package), kept["value"], _body(kept)
    response = httpx.Response(
        value["status"],
        request=_load_httpx_request(package, kept) if value["url"] else None,
        extensions={"reason_phrase": kept["reason"].encode(), "http_version": kept["version"].encode()},
        history=kept["history"],
        **({"stream": httpx.ByteStream(b"")} if body is None else {"content": body}),
    )
    # Afterwards, or a body that was sent compressed would be unpacked a second time.
    response.headers = httpx.Headers([tuple(pair) for pair in value["headers"]], encoding="utf-8")
    response.encoding, response.is_closed = kept["encoding"], True
    if kept["elapsed"] is not None:
        response.elapsed = kept["elapsed"]
    return response


def _load_httpx_request(package: str, kept: Fields) -> object:
    return import_module(package).Request(kept["value"]["method"], kept["value"]["url"])


def _dump_requests(response: Any) -> Fields:
    asked = _request(getattr(response.request, "method", None), response.url)
    body = response._content if isinstance(response._content, bytes) else None
    return {
        **_response(asked, response.status_code, response.headers.items(), body),
        "reason": response.reason,
        "encoding": response.encoding,
        "elapsed": response.elapsed,
        # The responses of a redirect can list themselves.
        "history": [] if response.is_redirect else list(response.history),
    }


def _load_requests(kept: Fields) -> object:
    response, value, body = import_module("requests").Response(), kept["value"], _body(kept)
    response.status_code, response.url, response.request = value["status"], value["url"], _load_prepared(kept)
    response.reason, response.encoding, response.history = kept["reason"], kept["encoding"], kept["history"]
    response.elapsed = kept["elapsed"] or timedelta()
    response.headers.update(value["headers"])
    response._content, response._content_consumed = False if body is None else body, True
    return response


def _load_prepared(kept: Fields) -> object:
    request = import_module("requests").PreparedRequest()
    request.method, request.url = kept["value"]["method"], kept["value"]["url"]
    request.prepare_headers(None)
    return request


def _dump_aiohttp(response: Any) -> Fields:
    asked = _request(response.method, response.url)
    return {
        **_response(asked, response.status, response.headers.items(), response._body),
        "reason": response.reason,
        "history": list(response.history),
    }


def _load_aiohttp(kept: Fields) -> object:
    """The constructor wants a session and a connection."""
    cls, value = import_module("aiohttp").ClientResponse, kept["value"]
    response, request = cls.__new__(cls), _load_request_info(kept)
    vars(response).update(
        method=value["method"],
        status=value["status"],
        reason=kept["reason"],
        content=_Gone(),
        _url=request.url,
        _real_url=request.url,
        _request_info=request,
        _headers=_multidict(value["headers"]),
        _raw_headers=tuple((name.encode(), text.encode(errors="surrogateescape")) for name, text in value["headers"]),
        _body=_body(kept),
        _history=tuple(kept["history"]),
        _cache={},
    )
    return response


class _Gone:
    """The stream of a recorded aiohttp response."""

    def exception(self) -> Exception:
        error: Exception = import_module("aiohttp").ClientConnectionError(
            "This response was recorded, so its stream is gone. Call read() before the call returns it."
        )
        return error

    async def read(self, size: int = -1) -> bytes:
        raise self.exception()


def _load_request_info(kept: Fields) -> Any:
    url = import_module("yarl").URL(kept["value"]["url"], encoded=True)
    return import_module("aiohttp").RequestInfo(url, kept["value"]["method"], _multidict([]), url)


def _multidict(pairs: list[list[str]]) -> object:
    multidict = import_module("multidict")
    return multidict.CIMultiDictProxy(multidict.CIMultiDict([tuple(pair) for pair in pairs]))


def _dump_request(request: Any) -> Fields:
    return _request(request.method, request.url)


def _dump_headers(headers: Any) -> Fields:
    return {"value": _safe(headers.items())}


_in_errors = partial(Added, only_in_errors=True)

TYPES = by_tag(
    Added("httpx.Response", _dump_httpx, partial(_load_httpx, "httpx"), trim=_trim),
    Added("httpx2.Response", _dump_httpx, partial(_load_httpx, "httpx2"), trim=_trim),
    Added("requests.Response", _dump_requests, _load_requests, trim=_trim),
    Added("aiohttp.ClientResponse", _dump_aiohttp, _load_aiohttp, trim=_trim),
    _in_errors("httpx.Request", _dump_request, partial(_load_httpx_request, "httpx")),
    _in_errors("httpx2.Request", _dump_request, partial(_load_httpx_request, "httpx2")),
    _in_errors("requests.PreparedRequest", _dump_request, _load_prepared),
    _in_errors("aiohttp.RequestInfo", _dump_request, _load_request_info),
    _in_errors("multidict.CIMultiDictProxy", _dump_headers, lambda kept: _multidict(kept["value"])),
    _in_errors(
        "requests.CaseInsensitiveDict",
        _dump_headers,
        lambda kept: import_module("requests.structures").CaseInsensitiveDict(kept["value"]),
    ),
)
