"""Words that other systems are set up with: variables, events, spans, log fields, probes and Temporal's names."""

import ast
import json
import logging
import re
from pathlib import Path

import becalm
from becalm.model import events
from becalm.notify.alerts import TOPICS
from becalm.worker import logs

SOURCE = Path(becalm.__file__).parent
LITERALS = (
    ("variable", "[!d]*/**/*.py", r"(BECALM|TEMPORAL|XDG)_[A-Z_]+|NO_COLOR"),  # The demo only sets them.
    ("span attribute", "runtime/**/spans.py", r"(becalm|error)\.[a-z_.]+"),
    ("probe", "worker/health.py", r"/[a-z]+"),
    ("temporal", "worker/temporal_workflow.py", r"becalm\.[a-z_]+"),
)


def lines():
    for what, files, pattern in LITERALS:
        for file in SOURCE.glob(files):
            texts = (node.value for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Constant))
            yield from (f"{what} {text}" for text in texts if isinstance(text, str) and re.fullmatch(pattern, text))
    yield from (f"notify --on {topic}" for topic in TOPICS)
    yield from (f"event {kind}" for kind in events.WORDS)
    line = json.loads(logs.JsonFormatter().format(logging.makeLogRecord({"levelname": "INFO"})))
    yield from (f"log field {name}" for name in (*line, *logs._OWN))
