"""An S3-compatible server of the tests' own, on loopback, with the bucket `files`."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

from obstore.store import S3Store

from support.postgres import free_port, missing
from support.processes import eventually


@contextmanager
def running(folder, monkeypatch):
    weed = shutil.which("weed") or missing("SeaweedFS", "micromamba install -c conda-forge seaweedfs")
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"}
    address = {
        "AWS_ENDPOINT": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ALLOW_HTTP": "true",
        "no_proxy": "127.0.0.1",
    }
    for name, value in (keys | address).items():
        monkeypatch.setenv(name, value)
    folder.mkdir()
    options = ["-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    options += ["-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16", *(f"-{name}={n}" for name, n in ports.items())]
    options += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), **keys}
    with (folder / "log").open("w") as log:
        server = subprocess.Popen([weed, "server", *options], stdout=log, stderr=log, env=env, cwd=folder)
    bucket = S3Store("files", retry_config={"max_retries": 0})

    def takes_objects():
        assert server.poll() is None, (folder / "log").read_text()
        with suppress(Exception):
            bucket.put("ready", b"x")  # The server makes a bucket at the first write of its administrator.
            bucket.delete("ready")
            return True

    try:
        eventually(takes_objects, "the S3 server")
        yield bucket
    finally:
        server.kill()
        server.wait()
