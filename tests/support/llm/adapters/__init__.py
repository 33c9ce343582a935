"""One module for each adapter. The shared suite finds them here, and imports them only in its fork servers.

A module has `async def chat(job: Job, prompt: str) -> str`, which builds and wraps an agent as the job says and
runs it to its answer, or a plain `def chat_sync` that does so for a plain `def` agent, or both. For the latter,
`job.tools` are plain functions and `job.heard` is not awaited. It also has these literals:

WIRES: the formats to run it with, of "chat", "responses" and "anthropic". The first is used for most tests.
FEATURES: "tools" if the adapter wraps tools, "approval" if the framework has approvals of its own, "parallel" if
it runs one answer's tools at once, and "subagents" if a tool can run another wrapped agent.
"""

import ast
from pathlib import Path


def _literals(path):
    body = ast.parse(path.read_text()).body
    assigned = {getattr(node.targets[0], "id", ""): node.value for node in body if isinstance(node, ast.Assign)}
    defined = {getattr(node, "name", "") for node in body}
    styles = [style for style, name in (("async", "chat"), ("sync", "chat_sync")) if name in defined]
    return {name: ast.literal_eval(assigned[name]) for name in ("WIRES", "FEATURES")} | {"STYLES": styles}


ADAPTERS = {path.stem: _literals(path) for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}
