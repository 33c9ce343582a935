"""`serve`."""

from typing import Annotated

import typer

from becalm.cli.command import Commands
from becalm.cli.options import Cli, option

commands = Commands()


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
