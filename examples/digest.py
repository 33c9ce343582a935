"""An endless queue consumer that keeps its position and a draft.

The queue is a file with one ticket on each line. Every third ticket completes a digest, which is published.

    becalm start digest --id digest --input '{"queue": "tickets.txt", "outbox": "digests"}'
    becalm worker examples/digest.py
    echo "The lamp flickers" >> tickets.txt
    becalm artifact digest draft.md
"""

from pathlib import Path

import becalm

TICKETS_PER_DIGEST = 3
READS_PER_CYCLE = 50


@becalm.step
def read_ticket(queue: str, position: int) -> str | None:
    lines = Path(queue).read_text().splitlines() if Path(queue).exists() else []
    return lines[position] if position < len(lines) else None


@becalm.step(on_change="keep")
async def summarise(ticket: str) -> str:
    """A model call would go here."""
    return f"- {ticket.strip()}\n"


@becalm.effect(idempotent_for="3650d")
def publish(outbox: str, text: str) -> None:
    # The key names the file, so doing this again changes nothing.
    Path(outbox).mkdir(exist_ok=True)
    Path(outbox, f"{becalm.idempotency_key()}.md").write_text(text)


@becalm.agent
async def digest(queue: str, outbox: str, position: int = 0, draft: str = "") -> None:
    for _ in range(READS_PER_CYCLE):
        becalm.state()["position"] = position
        ticket = await read_ticket(queue, position)
        if ticket is None:
            await becalm.sleep("10s")
            continue
        draft += await summarise(ticket)
        position += 1
        if position % TICKETS_PER_DIGEST == 0:
            await publish(outbox, draft)
            draft = ""
        becalm.save_artifact("draft.md", draft)
    # A resume replays only the present cycle, so it stays cheap however long the run lives.
    becalm.continue_as_new(queue, outbox, position, draft)
