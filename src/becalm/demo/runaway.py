"""A runaway agent trips a wire and pages someone, who replays it, fixes the loop and lets it go on."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from becalm.demo.releases import second
from becalm.demo.releases.shop import PRICES
from becalm.demo.stage import Stage
from becalm.notify import senders

RUN = "quote-1"


def story(stage: Stage) -> None:
    fleet = stage.fleet
    stage.heading("A runaway agent")
    with _pager(stage) as pages:
        fleet.start(second.pricer, ["lamp", "Desk ", "chair"], id=RUN)
        run = stage.wait_for_run(RUN)
        stage.say(f"{RUN} retries a look-up that can never work. It is {run.status}.\n{run.because}")
        if pages is None:
            stage.outcome.left_out.append("the page")
            stage.say("The demo left the page out, because that needs an extra: pip install 'becalm[notify]'")
        else:
            stage.wait_for(lambda: pages, "the page")
            stage.say(f"A local receiver was paged: {pages[0]['data']['title']}")
    stage.say(stage.command("replay", RUN, "becalm.demo.releases.second"))

    stage.say("The loop is fixed and deployed.")
    stage.stop_workers()
    stage.start_workers(1, "third", "shop")
    stage.typed(f"rewind {RUN}")
    fleet.rewind(RUN)
    stage.typed(f"resume {run.holds[0]}")
    fleet.resume(run.holds[0])
    run = stage.wait_for_run(RUN)
    stage.say(f"It is {run.status}, having spent ${run.usd} in all.")
    stage.tally(
        "items in the quote", [(cents,) for cents in PRICES.values()], stage.app.run("SELECT cents FROM quotes")
    )


@contextmanager
def _pager(stage: Stage) -> Iterator[list[Any] | None]:
    """The pages that a webhook on loopback receives, or None without the extra that sends them."""
    if not senders.installed():
        yield None
        return
    pages: list[Any] = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            page = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(204)
            self.end_headers()
            pages.append(page)

        def log_message(self, *args: Any) -> None:
            """The story says what arrived."""

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            stage.fleet.set_notifier("on-call", f"http://127.0.0.1:{server.server_port}/", RUN)
            yield pages
            stage.fleet.remove_notifier("on-call")
        finally:
            server.shutdown()
