"""Large packs that live outside the store, in a folder or an S3-compatible bucket. Each has a URL."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from becalm.model.errors import BadInput, StoreUnavailable

if TYPE_CHECKING:
    from obstore.store import S3Store

SETTING = "BECALM_CONTENTS"
_S3 = "s3://"


def configured() -> str | None:
    """Return where new packs go, if not in the store. Raises BadInput."""
    if not (given := os.environ.get(SETTING, "").strip()):
        return None
    if given.startswith(_S3) and "@" not in given and given.removeprefix(_S3).partition("/")[0]:
        _bucket(given.removeprefix(_S3).partition("/")[0])
        return given.rstrip("/")
    if "://" in given:  # The text is not echoed: it may hold a key.
        raise BadInput(f"{SETTING} is a folder, or s3://BUCKET/PREFIX with the keys in the usual AWS_ variables.")
    return str(Path(given).expanduser().resolve())


def put(url: str, data: bytes) -> None:
    """Store an object durably, and whole or not at all."""
    with _reaching(url):
        if url.startswith(_S3):
            bucket, key = _object(url)
            bucket.put(key, data, use_multipart=False)
            return
        path = Path(url)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f"{path.name}.", delete=False) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)
        for folder in (path.parent, path.parent.parent):
            fd = os.open(folder, os.O_RDONLY)
            os.fsync(fd)
            os.close(fd)


def get(url: str) -> bytes | None:
    with _reaching(url):
        try:
            if not url.startswith(_S3):
                return Path(url).read_bytes()
            bucket, key = _object(url)
            return bytes(bucket.get(key).bytes())
        except FileNotFoundError:
            return None


def delete(url: str) -> None:
    with _reaching(url):
        if url.startswith(_S3):
            bucket, key = _object(url)
            bucket.delete(key)
            return
        path = Path(url)
        for each in path.parent.glob(f"{path.name}*"):  # With any copy that a crash cut short.
            each.unlink(missing_ok=True)
        if path.parent.is_dir() and not any(path.parent.iterdir()):
            path.parent.rmdir()


def _object(url: str) -> tuple["S3Store", str]:
    name, _, key = url.removeprefix(_S3).partition("/")
    return _bucket(name), key


def _bucket(name: str) -> "S3Store":
    return _connect(name, *sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))


@cache
def _connect(bucket: str, *settings: tuple[str, str]) -> "S3Store":
    try:
        from obstore.store import S3Store
    except ImportError:
        raise BadInput("Files in an S3 bucket need an extra: pip install 'becalm[s3]'") from None
    return S3Store(bucket, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=30)})


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # obstore's own errors cannot be named without importing it.
        cause = str(error).strip().partition("\n")[0]
        raise StoreUnavailable(f"Cannot reach the files at {url.rpartition('/')[0]}: {cause}") from None
