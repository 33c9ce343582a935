"""The fork server for the chat example's workers. Its stand-in model writes a word whenever the test allows one."""

import os
import re
import sys
import time
from importlib import import_module

from becalm import cli
from support.forks import serve
from support.world import did, lines


def words(text):
    did("asked", text)
    for word in re.findall(r"\S+\s*", text):
        while len(lines("written")) >= int(lines("allowed")[-1]):
            time.sleep(0.005)
        did("written", word)
        yield word


def main():
    sys.path.insert(0, sys.argv[1])
    for name in ("langchain.agents", "langgraph.checkpoint.sqlite", "becalm.integrations.langgraph", "genai_prices"):
        import_module(name)
    import_module("stand_in").words = words
    sys.argv[1:] = serve()
    try:
        cli.main()
    except SystemExit as exit:
        os._exit(exit.code or 0)  # Python takes long to unload a framework.
