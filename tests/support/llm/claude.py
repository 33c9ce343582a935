"""Scripts for Claude Code, which surrounds a prompt with reminders and makes requests of its own."""

import re

from support.llm.server import script


class Plans:
    """For a ModelServer. It finds the last script in the first message. With none, the request is an "aside"."""

    def get(self, prompt, default):
        found = re.findall(r'\{"name": "\w+", "turns": .*\]\}', prompt)
        return found[-1] if found else script(name="aside")


def bash(command):
    return "Bash", {"command": command}


def subagent(*turns, name="sub"):
    return "Agent", {"description": name, "subagent_type": "general-purpose", "prompt": script(*turns, name=name)}
