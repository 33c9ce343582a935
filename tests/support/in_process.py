"""The command inside the test's process, which saves starting one. It swaps sys.stdout, so use one thread."""

from typer.testing import CliRunner

from becalm.cli.app import build


def command(url, *args, actor="tester", input=None, transport=lambda args, env: env):
    words = list(map(str, args))
    app = build(next((word for word in words if word != "--json"), None))
    env = transport(words, {"BECALM_URL": url, "BECALM_ACTOR": actor})
    return CliRunner().invoke(app, words, input=input, env=env, catch_exceptions=False)
