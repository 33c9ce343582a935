"""Having a test's commands reach its store directly, or through a server."""

from contextlib import closing, contextmanager

import becalm
from becalm.fleet import tokens
from becalm.store import tokens as rows

BESIDE_THE_STORE = [
    *("worker", "run", "serve", "demo", "init", "token", "backup", "restore", "recovery", "move"),
    *("key encrypt", "key rotate", "ledger init", "ledger rotate", "ledger publish"),
]


def is_beside_the_store(args):
    words = " ".join(word for word in map(str, args) if word != "--json")
    return any(f"{words} ".startswith(f"{command} ") for command in BESIDE_THE_STORE)


@contextmanager
def through(transport, url, token=None):
    """Gives a function from a command's words and environment to the environment that it is to have.

    Without a `token` it makes one that has no event, so that the history is the same either way. That fails `verify`.
    """
    if transport == "store":
        yield lambda args, env: env
        return
    from support.web import serving

    fleet, secret = becalm.Fleet(url), token or tokens.new_secret()
    if token is None:
        with fleet._store.write() as tx:
            row = rows.Token("token-of-tests", "tester", "operator", [], tx.now, "tester")
            rows.add(tx, row, tokens._digest(secret))
    with closing(fleet._store), serving(fleet) as site:
        remote = {"BECALM_URL": site.url, "BECALM_TOKEN": secret}
        yield lambda args, env: env if env.get("BECALM_URL") != url or is_beside_the_store(args) else env | remote
