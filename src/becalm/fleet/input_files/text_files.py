"""Reads a text file in whichever encoding and line ending it was saved."""

import json
import re
from pathlib import Path

from becalm.model.errors import BadInput

MAX_BYTES = 256 * 2**20

_SAVE = "Save it as CSV UTF-8, JSON or JSON Lines."
_SIGNATURES = {
    b"PK\x03\x04": "a workbook (xlsx, ods) or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (xls)",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF-": "a PDF",
    b"{\\rtf": "a rich text document",
    b"<?xml": "XML",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
}
# Almost any bytes decode as Windows-1252, so look for what Western text never holds: unassigned bytes, UTF-8
# sequences, whole words without ASCII, and the symbols that other code pages' accented letters turn into.
_NOT_WESTERN = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]|[\xc2\xc3][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\x80-\xff]{4}"
    rb"|[a-z][\x82\x83\x86-\x8c\x8e\x9f]|[\x83\x86-\x89\x9f\xb3\xb9][a-z]"
)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe reports no size, so the read has a bound as well.
            data = b"" if (size := path.stat().st_size) > MAX_BYTES else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{error.strerror}. Give the path of a CSV, JSON or JSON Lines file.") from None
    if max(size, len(data)) > MAX_BYTES:
        raise BadInput("it is over 256 MiB. Split it into smaller files.")
    return data


def as_text(data: bytes) -> str:
    """Return a file's text, with newline as its only line ending."""
    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            raise BadInput(f"it is {kind}. {_SAVE}")
    # DOS tools end a file with Ctrl-Z, and files that were joined have byte order marks in the middle.
    text = _unix_lines(_decode(data)).removesuffix("\x1a").lstrip("\ufeff").replace("\n\ufeff", "\n")
    if "\x00" in text:
        raise _not_text(text.partition("\x00")[0])
    return text


def _unix_lines(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    """Valid Unicode is read as that. Detectors such as charset-normalizer take a short UTF-8 `£5` for `Â£5`."""
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8" or b"\x00" in data or _NOT_WESTERN.search(data):
            raise _not_text(error.object[: error.start].decode(encoding, errors="replace")) from None
    return data.decode("cp1252")


def _not_text(before: str) -> BadInput:
    line = _unix_lines(before).count("\n") + 1
    return BadInput(f"line {line} is binary data, or text in an encoding that cannot be told. {_SAVE}")
