"""An OpenID Connect provider that others wrote, on loopback. It has an environment of its own."""

import json
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx

from support.postgres import free_port, missing
from support.processes import TESTS, eventually


@contextmanager
def running(*people):
    """Gives the issuer. Each person is a dict of claims."""
    own = TESTS.parent / ".venv-oidc/bin"
    program = shutil.which("oidc-provider-mock", path=own) or missing("The provider", "make .venv-oidc/ready")
    issuer = f"http://127.0.0.1:{(port := free_port())}"
    claims = [f"--user-claims={json.dumps(each)}" for each in people]
    command = [program, "--host=127.0.0.1", f"--port={port}", "--require-nonce=true", *claims]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def answers():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{issuer}/.well-known/openid-configuration", trust_env=False).is_success

    try:
        eventually(answers, "the provider")
        yield issuer
    finally:
        server.kill()
        server.wait()
