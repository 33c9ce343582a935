"""`serve`, and `token` for those who sign in to it."""

import time
from typing import Annotated, Any

import typer

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, Reason, argument, once, option
from becalm.store.tokens import Token, scope_of

commands = Commands()
token = commands.group("token", "Issue, list and revoke tokens for the console and the API.")


@commands.add()
def serve(
    cli: Cli,
    host: Annotated[str, option("--host ADDRESS", "Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option("--port", min=0, max=65535, help="0 picks a free one.")] = 8765,
    allow_host: Annotated[
        list[str] | None, option("--allow-host NAME", "A name by which browsers reach it, besides loopback.")
    ] = None,
    public_ledger: Annotated[
        bool, option("--public-ledger", "Serve the ledger's published files at /ledger/, with no sign-in.")
    ] = False,
) -> None:
    """Serve the console, the HTTP API and Prometheus metrics. On loopback, print a link that signs you in."""
    from becalm.web import check_installed

    check_installed()
    from becalm.web.server import Server

    server = Server(cli.fleet, host=host, port=port, hosts=allow_host or (), public_ledger=public_ledger)
    way_in = (
        f"Sign in with this link, which works until the server stops:\n{server.sign_in}"
        if server.sign_in
        else "Sign in with a token. To make one: becalm token create NAME --role operator"
    )
    cli.emit({"url": server.url, "sign_in": server.sign_in}, f"The console is at {server.url}\n{way_in}")
    server.run()


@token.add()
def create(
    cli: Cli,
    actor: Annotated[str, argument("ACTOR", "Whose token it is. The record names them.")],
    role: Annotated[Any, typer.Option("--role", metavar="ROLE", parser=str, help="viewer, reviewer or operator.")],
    group: Annotated[list[str] | None, option("--group GROUP", "A group whose reviews they may decide.")] = None,
    expires: Annotated[str | None, option("--expires DURATION", "Refuse it after this long, such as 30d.")] = None,
    agent: Annotated[list[str] | None, option("--agent NAME", "Confine it to this agent's runs.")] = None,
    selector: Annotated[
        list[str] | None, option("--selector -l SELECTOR", "Confine it to runs whose labels match: team=shop")
    ] = None,
) -> None:
    """Issue a token, and print it once. Only its hash is stored."""
    scope = {"agent": once("--agent", agent), "labels": ",".join(selector) if selector else None}
    new = cli.fleet.create_token(actor, role=role, groups=group or (), expires=expires, **scope)
    cli.emit(new, new.token)
    output.note(f"This is the only time that it is shown. To revoke it: becalm token revoke {new.id}")


@token.add()
def ls(cli: Cli) -> None:
    """List the tokens, without their secrets."""
    found = cli.fleet.tokens()
    header = ["ID", "ACTOR", "ROLE", "GROUPS", "SCOPE", "CREATED", "EXPIRES", "REVOKED"]
    rows = [
        [
            each.id,
            each.actor,
            each.role,
            ",".join(each.groups),
            scope_of(each),
            output.ago(each.created_at),
            _expiry(each),
            output.ago(each.revoked_at),
        ]
        for each in found
    ]
    none = "There are no tokens. Make one: becalm token create NAME --role reviewer"
    cli.emit(found, lambda: output.table(header, rows) if found else output.note(none))


def _expiry(token: Token) -> str | None:
    left_s = None if token.expires_at is None else token.expires_at - time.time()
    return f"in {output.span(left_s)}" if left_s is not None and left_s > 0 else output.ago(token.expires_at)


@token.add()
def revoke(cli: Cli, id: Annotated[str, argument("ID", "As `token ls` lists it.")], reason: Reason = None) -> None:
    """Refuse a token from now on, in browsers that are signed in with it too."""
    revoked = cli.fleet.revoke_token(id, reason=reason)
    cli.emit(revoked, f"Revoked {revoked.id}, a token of {revoked.actor}.")
