"""Programs that were written without becalm take five lines, and then come through a pause, a kill and a deploy."""

import difflib
import os
import re
import signal
from functools import cache

import pytest
from support.forks import ForkServer
from support.llm.forks import QUIET
from support.llm.server import script
from support.processes import PATIENCE_S, TESTS

ADD = [("add", {"a": n, "b": 1}) for n in range(3)]
NOTE = {"file_path": "/notes.md"}
TASK = ("task", {"description": script(ADD[1], ADD[2], name="sub"), "subagent_type": "general-purpose"})
PLANS = {"with_memory": ADD, "deep": [("write_file", NOTE | {"content": "One."}), ADD[0], TASK, ("read_file", NOTE)]}


@cache
def forks():
    return ForkServer("support.llm.graph_quick_starts", env=os.environ | QUIET | {"PYTHONPATH": str(TESTS)})


def adopted(source):
    source = "import becalm\nfrom becalm.integrations.langgraph import wrap\n" + source
    source = re.sub(r"(?m)^graph = (.*)$", r"graph = wrap(\1)", source)
    return source.replace("def chat", "@becalm.agent\ndef chat").replace("(chat())", "(becalm.run(chat).result)")


@pytest.mark.parametrize(("name", "requests"), [("with_memory", 5), ("deep", 9)])
def test_a_quick_start(name, requests, fleet, url, server, world, tmp_path):
    source, file = (TESTS / f"support/llm/graph_quick_starts/{name}.py").read_text(), tmp_path / "program.py"
    env = os.environ | {"BECALM_URL": url, "OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "sk-for-tests"}
    server.plans["First question"], processes = script(*PLANS[name]), []

    def run(text, status=0, **job):
        file.write_text(text)
        with (tmp_path / "out").open("w") as out, (tmp_path / "log").open("w") as log:
            processes.append(forks().start(job, cwd=tmp_path, env=env, stdout=out, stderr=log))
        assert processes[-1].finish(PATIENCE_S * 2) == status, (tmp_path / "log").read_text()
        return (tmp_path / "out").read_text()

    def since_last_asked():
        made = [(request.name, request.turn) for request in server.requests], world.lines("tools")
        server.requests.clear()
        for log in ("tools", "requests"):
            (world.folder / log).unlink(missing_ok=True)
        return made

    printed, made = run(source, script=str(file)), since_last_asked()
    assert (len(made[0]), len(made[1])) == (requests, 3)
    assert sum(line[0] == "+" for line in difflib.ndiff(source.splitlines(), adopted(source).splitlines())) == 5
    assert (run(adopted(source), script=str(file)), since_last_asked()) == (printed, made)

    def interrupt(request):
        if len(server.requests) == 1:
            fleet.pause(all=True, reason="Test", id="hold", wait=False)
        elif len(server.requests) == requests - 1:
            processes[-1].terminate()

    server.on_request, worker = interrupt, ["worker", str(file), "--until-idle"]
    fleet.start("chat", id="run")
    run(adopted(source), command=worker)
    assert fleet.show("run").status == "paused"
    fleet.resume("hold", wait=False)
    run(adopted(source), -signal.SIGKILL, command=worker, die_before_request=requests // 2)
    run(adopted(source), command=worker)
    assert fleet.show("run").status == "queued"
    run(adopted(source).replace("Be brief.", "Be brief and kind."), command=worker)
    assert (f"{fleet.show('run').result}\n", since_last_asked()) == (printed, made), fleet.show("run").because
