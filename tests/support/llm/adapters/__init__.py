"""One module for each adapter. The shared suite finds them here, and imports them only in its fork servers.

A module has `async def chat(job: Job, prompt: str) -> str`, which builds and wraps an agent as the job says and
runs it to its answer, and these literals:

WIRES: the formats to run it with, of "chat", "responses" and "anthropic". The first is used for most tests.
FEATURES: "tools" if the adapter wraps tools, "approval" if the framework has approvals of its own, "parallel" if
it runs one answer's tools at once, and "subagents" if a tool can run another wrapped agent.
"""

import ast
from pathlib import Path


def _literals(path):
    assignments = (node for node in ast.parse(path.read_text()).body if isinstance(node, ast.Assign))
    wanted = ("WIRES", "FEATURES")
    return {name: ast.literal_eval(a.value) for a in assignments if (name := getattr(a.targets[0], "id", "")) in wanted}


ADAPTERS = {path.stem: _literals(path) for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}
