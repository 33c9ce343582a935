"""Commands, flags, defaults and exit statuses, and the JSON that each command really prints."""

import json
import shlex
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import httpx
import typer.main
from release import stored_agents
from release.surface import shapes
from support.processes import PATIENCE_S, Cli, eventually
from support.receiver import receiving
from support.review_agents import payer
from typer.testing import CliRunner

import becalm
from becalm.cli.app import build
from becalm.cli.command import exit_status
from becalm.demo.stage import Outcome
from becalm.store.keyring import new_key
from becalm.worker.checking import Checked

AGENTS = stored_agents.__name__
TOUR = f"""
    init | doctor | status | ls | show paused | holds | workers | artifact done draft | spend | export done -o bundle
    check {AGENTS} | replay waiting {AGENTS} | pause running --reason why --timeout 0s | workers effects lost
    workers forget lost | holds deploy | interrupt deploy | ls --count
    pause queued --reason why | resume deploy | window queued --reason why -- {sys.executable} -c pass
    start order --input '["lamp"]' | start order --from rows.csv | send waiting go null | reviews
    approve REVIEW | resolve in_doubt --not-happened | retry failed | accept waiting --name search | rewind waiting
    cancel queued | prune --older-than 30d | budget | budget set new --all --usd 1 | budget ls | budget rm new
    breaker set bank | breaker | breaker ls | breaker rm bank | notify set hook HOOK | notify | notify ls | notify test
    limit set new --all --rate 5/s | limit | limit ls | limit rm new | priority set new --all --level 1
    priority turns team | priority | priority ls | priority rm new
    notify rm hook | token create ann --role viewer | token ls | token revoke TOKEN | ledger init | ledger ls
    ledger verify | ledger publish public | ledger receipt done -o receipt | ledger rotate | reject REVIEW --reason why
    answer REVIEW true | edit REVIEW '{{"cents": 1}}'
    ledger verify receipt --key STRANGER | show nothing | ls --limit many
    schedule set hourly order --every 1h --input '["lamp"]' | schedule | schedule ls | schedule rm hourly
    files WRITER | files WRITER note --cat | files WRITER --to copied | diff WRITER
    erase writer | key new | key | key status
    stop-turn waiting | history | backup copy | restore copy | recovery | recovery clear --all
    move --call-off | move moved.db
"""
"""Every command that can run in this process, on the kept store."""
PRINTS_NOTHING = ("becalm", "becalm token", "becalm ledger")


@becalm.agent
async def asker() -> None:
    await becalm.ask("Go on?", bool)


@becalm.agent
async def writer() -> None:
    await becalm.command("echo text > note")


def lines(folder):
    commands = dict(_commands("becalm", typer.main.get_command(build())))
    for name, command in commands.items():
        yield from _flags(name, command)
    for name in becalm.errors.__all__:
        yield f"becalm.errors.{name} exits {exit_status(getattr(becalm.errors, name)('why'))}"
    yield from shapes.fields(Checked)
    yield from (f"$ becalm demo prints {name}" for name in vars(Outcome()))  # Running it takes too long.
    seen = {*PRINTS_NOTHING, "becalm demo"}
    with chdir(folder), receiving() as receiver:
        for words, status, printed in (*_tour(receiver.url), *_in_processes(folder)):
            name = next(name for count in (2, 1) if (name := " ".join(["becalm", *words[:count]])) in commands)
            seen.add(name)
            yield f"$ {name} may exit {status}"
            yield from (f"$ {name} prints {key}" for key in _keys(printed))
        yield from _webhook(*receiver.requests)
    assert seen == set(commands), "Add the new command to the tour."


def _commands(name, command):
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


def _flags(name, command):
    yield f"$ {name}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        many = "…" if each.multiple or each.nargs == -1 else ""
        plain = each.default is None or each.default is False
        given = ", required" if each.required else "" if plain else f" = {each.default}"
        if each in arguments:
            yield f"$ {name} argument {arguments.index(each)}{many}{given}"
        else:
            yield from (f"$ {name} {flag}{'' if each.is_flag else ' VALUE'}{many}{given}" for flag in each.opts)


def _tour(hook):
    shutil.copy(Path(stored_agents.__file__).with_name("format-1.db"), "fleet.db")
    Path("rows.csv").write_text("item\ndesk\n")
    fleet = becalm.Fleet("fleet.db")
    stranger = becalm.Fleet("other.db")
    stranger.init()

    def review(verb):
        if verb != "approve":
            becalm.run(payer if verb == "edit" else asker, url="fleet.db")
        return fleet.reviews()[0].id

    fill_ins = {
        "HOOK": lambda _: hook,
        "REVIEW": review,
        "WRITER": lambda _: becalm.run(writer, id="writer", url="fleet.db").id,
        "TOKEN": lambda _: fleet.tokens()[0].id,
        "STRANGER": lambda _: stranger.init_ledger().public_key,
    }
    for line in TOUR.strip().replace("\n", "|").split("|"):
        words = shlex.split(line)
        words = [fill_ins[word](words[0]) if word in fill_ins else word for word in words]
        done = CliRunner().invoke(build(words[0]), ["--json", "--url", "fleet.db", *words], catch_exceptions=False)
        yield words, done.exit_code, done.stdout


def _in_processes(folder):
    """The commands that take over a process's signals."""
    with Cli("own.db", folder) as cli:
        cli.env["BECALM_ENCRYPTION_KEY"] = new_key()
        cli("init")
        for words in (["key", "encrypt"], ["key", "rotate"]):
            yield words, 0, cli(*words, "--json").stdout
        for words in (["run", f"{AGENTS}:order", "--input", '["lamp"]'], ["worker", AGENTS, "--until-idle"]):
            done = cli(*words, "--json", status=None)
            yield words, done.returncode, done.stdout
        server = cli.spawn("serve", "--port", 0, "--json")
        printed = eventually(lambda: (text := server.log.read_text()).endswith("}\n") and text)
        httpx.get(json.loads(printed)["url"], trust_env=False, timeout=PATIENCE_S)  # So it has its signal handlers.
        server.terminate()
        yield ["serve"], server.wait(), printed


def _keys(printed):
    """Those of the outermost object. The fields of the objects inside it are pinned with the results' types."""
    found = json.loads(printed or "{}")
    return [f"[{key}]" for key in found[0]] if isinstance(found, list) else list(found)


def _webhook(request):
    yield from (f"webhook header {name}" for name in request.headers if name.startswith("webhook-"))
    yield from (f"webhook {name}" for name in request.json)
    yield from (f"webhook data.{name}" for name in request.json["data"])
