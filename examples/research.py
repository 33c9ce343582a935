"""A lead that starts a child for each topic, and then waits up to a day for a person's word.

becalm start lead --id report --input '{"topics": ["tides", "winds"]}'
becalm worker examples/research.py
becalm send report verdict '"publish"'
"""

import asyncio

import becalm


@becalm.step
async def fetch(page: str) -> str:
    return f"Text of {page}"


@becalm.step
async def read_up(topic: str) -> list[str]:
    """A long step stays pausable, because each call inside it is a place to park."""
    return [await fetch(f"{topic}/{number}") for number in range(2)]


@becalm.agent
async def researcher(topic: str) -> str:
    return f"{topic}: {len(await read_up(topic))} sources"


@becalm.agent
async def lead(topics: list[str]) -> str:
    children = [await becalm.spawn(researcher, topic) for topic in topics]
    report = "\n".join(await asyncio.gather(*(child.result() for child in children)))
    becalm.save_artifact("report.md", report)
    try:
        verdict = await becalm.receive("verdict", timeout="1d")
    except TimeoutError:
        return "Nobody answered."
    return report if verdict == "publish" else "Withdrawn."
