"""Agents as each library's own introduction has them, made pausable by a few lines."""

import difflib
import os
import runpy
import signal

from support.llm.rig import RUN, rigs
from support.llm.server import answer, script
from support.processes import TESTS
from support.world import did

CITIES = ["Lyon", "Oslo", "Rome", "Bern"]
TURNS = [("book_table", {"city": city}) for city in CITIES]
EDITS = {
    "openai": {"OpenAI()": "wrap(OpenAI())", "def book_table": "@becalm.effect\ndef book_table"},
    "anthropic": {"Anthropic()": "wrap(Anthropic())"},
    "smolagents": {"\n\ndef main": "agent = wrap(agent)\n\n\ndef main"},
}


def made_pausable(source, adapter):
    for old, new in (EDITS[adapter] | {"def main": '@becalm.agent(name="assistant")\ndef main'}).items():
        source = source.replace(old, new)
    return f"import becalm\nfrom becalm.integrations.{adapter} import wrap\n{source}"


@rigs([("openai", "responses", "sync"), ("anthropic", "anthropic", "sync"), ("smolagents", "chat", "sync")])
def test_five_lines_bring_it_through_a_pause_a_kill_and_a_deploy_with_nothing_repeated(rig, tmp_path, monkeypatch):
    for provider, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
        monkeypatch.setenv(f"{provider}_BASE_URL", rig.server.url + path)
        monkeypatch.setenv(f"{provider}_API_KEY", "sk-for-tests")
    original, file = TESTS / f"support/llm/quick_starts/with_{rig.adapter}.py", tmp_path / "pausable.py"
    file.write_text(made_pausable(original.read_text(), rig.adapter))
    difference = difflib.ndiff(original.read_text().splitlines(), file.read_text().splitlines())
    assert sum(line.startswith("+") for line in difference) == (5 if rig.adapter == "openai" else 4)
    expected = answer(*(f"a table in {city}" for city in CITIES))

    assert runpy.run_path(str(original))["main"](script(*TURNS, name="as written")) == expected
    assert (rig.server.turns("as written"), rig.tools_run) == ([0, 1, 2, 3, 4], CITIES)

    def interrupt(request):
        if request.turn == 1:
            rig.pause()
        elif request.turn == 3:
            os.kill(int(rig.world.lines("workers")[-1]), signal.SIGTERM)

    rig.server.on_request = interrupt
    did("kill-in", "Oslo")
    rig.start(*TURNS, file=str(file))
    rig.work("paused")
    rig.resume()
    rig.work(killed=True)
    rig.work("in_doubt")
    rig.fleet.resolve(RUN, happened=True, result="a table in Oslo")
    rig.work("queued")
    file.write_text(file.read_text().replace("Be helpful.", "Be brief."))
    assert rig.work("done").result == expected
    assert (rig.server.turns(), rig.tools_run) == ([0, 1, 2, 3, 4], CITIES * 2)
