"""How smolagents talks with a model: results come as a user's text, and the answer goes to a tool."""

import re

from support.llm.wires import text_of


def asks(body):
    return _from_user(body).startswith("New task:")


def read(body):
    """The user's prompt, and the tools' results."""
    task, *told = re.split(r"(Observation|Error):\n", re.sub(r"Call id: .*\n", "", _from_user(body)))
    managed = re.search(r"^Task:\n(.*)", task, re.MULTILINE)
    results = []
    for kind, text in zip(told[::2], told[1::2], strict=True):
        text = text.partition("Last output from code snippet")[0].removeprefix("Execution logs:").strip()
        results += [text.partition("\nNow let's retry")[0]] if kind == "Error" else text.splitlines()
    return managed[1] if managed else task.removeprefix("New task:").strip(), results


def write(body, words, calls):
    """The words and the calls of an answer. A CodeAgent offers no tools, and wants code."""
    calls = calls or [("final_answer", {"answer": "".join(words)})]
    return (words, calls) if body.get("tools") else ([*words, code(*calls)], [])


def code(*calls):
    return "<code>\n" + "".join(f"print({name}(**{arguments!r}))\n" for name, arguments in calls) + "</code>"


def _from_user(body):
    return "\n".join(text_of(each["content"]) for each in body.get("messages", ()) if each["role"] == "user")
