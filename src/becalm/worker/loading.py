"""Finding the agents in users' files and modules."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Collection, Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from becalm.model.errors import BadInput
from becalm.runtime.stacks import is_library
from becalm.runtime.state.agents import Agent, by_name, defined_agents, keeping_agents

Agents = dict[str, Agent[..., Any]]


def gather(given: Agent[..., Any] | Iterable[Agent[..., Any] | ModuleType | str] | None) -> Agents:
    found: list[Agent[..., Any]] = defined_agents() if given is None else []
    for each in [given] if isinstance(given, Agent | str | ModuleType) else given or ():
        found += _agents_of(each) if isinstance(each, ModuleType | str) else [require_agent(each)]
    if not found:
        raise BadInput("There is no agent to work for. Mark an async function with @becalm.agent.")
    return by_name(found)


def require_agent(given: object) -> Agent[..., Any]:
    if not isinstance(given, Agent):
        raise BadInput(f"{given!r} is not an agent. Mark it with @becalm.agent.")
    return given


def with_neighbours(agents: Collection[Agent[..., Any]]) -> list[Agent[..., Any]]:
    """These and every other agent in the process, since any may be spawned. Of two with one name, the nearer counts."""
    modules = {agent.fn.__module__ for agent in agents}
    nearest_last = sorted(defined_agents(), key=lambda agent: agent.fn.__module__ in modules)
    return list({agent.name: agent for agent in (*nearest_last, *agents)}.values())


def one_agent(target: str) -> tuple[Agent[..., Any], Agents]:
    """The agent that FILE:AGENT names, and all the agents beside it."""
    source, colon, name = target.rpartition(":")
    agents = gather([source if colon else target])
    if not colon and len(agents) == 1:
        return next(iter(agents.values())), agents
    found = agents.get(name) or next((each for each in agents.values() if each.fn.__name__ == name), None)
    if found is None:
        raise BadInput(
            f"Name one of the agents there, as in {source or target}:{min(agents)}. "
            f"They are: {', '.join(sorted(agents))}."
        )
    return found, agents


def _agents_of(source: ModuleType | str) -> list[Agent[..., Any]]:
    before = set(defined_agents())
    with keeping_agents():
        module = source if isinstance(source, ModuleType) else load(source)
        found = [each for each in vars(module).values() if isinstance(each, Agent)]
        found += [each for each in defined_agents() if each not in before]
    if not found:
        raise BadInput(f"{source} defines no agent. Mark an async function with @becalm.agent.")
    return found


def load(source: str) -> ModuleType:
    is_file = source.endswith(".py") or "/" in source
    if is_file and not Path(source).is_file():
        raise BadInput(f"There is no file {source}. Give a Python file, or a module such as shop.agents.")
    if not is_file and not source.partition(".")[0]:
        raise BadInput(f"{source!r} is not a module. Give a Python file, or a module such as shop.agents.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        return _load_file(Path(source).absolute()) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and not is_file and f"{source}.".startswith(f"{error.name}."):
            raise BadInput(
                f"There is no module {source}. Give a Python file, or a module that imports from this folder."
            ) from None
        raise BadInput(f"{source} failed to import{_where(error)}: {type(error).__name__}: {error}") from None


def _load_file(path: Path) -> ModuleType:
    """Import it under the name that the user's other files know it by, so that it runs once."""
    parts, root = [] if path.stem == "__init__" else [path.stem], path.parent
    while (root / "__init__.py").is_file():
        parts, root = [root.name, *parts], root.parent
    name = ".".join(parts)
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    if len(parts) > 1:
        importlib.import_module(name.rpartition(".")[0])
    for known in (name, f"{name}_{sha256(bytes(path)).hexdigest()[:8]}"):  # The second is for a file such as email.py.
        if known not in sys.modules and known not in sys.stdlib_module_names:
            break
        if getattr(sys.modules.get(known), "__file__", None) == str(path):
            return sys.modules[known]
    spec = importlib.util.spec_from_file_location(known, path)
    if spec is None:
        raise ImportError("it is not a .py file")
    module = sys.modules[known] = importlib.util.module_from_spec(spec)
    try:
        # From the source: cached bytecode misses an edit that keeps the file's size within the same second.
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[known]
        raise
    return module


def _where(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename)]
    return f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""


def code_digest(agents: Iterable[Agent[..., Any]]) -> str:
    """Tells one deploy from another, so that a refused run is offered to other code. It never validates."""
    agents = list(agents)
    packages = {agent.fn.__module__.partition(".")[0] for agent in agents}
    files = {
        file
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and isinstance(file := vars(module).get("__file__"), str)
        if not is_library(file) or name.partition(".")[0] in packages
    }
    parts = set()
    for agent in agents:
        code = agent.fn.__code__
        files.add(code.co_filename)
        parts.add(f"{agent.name} {agent.version} {agent.fn.__qualname__} {code.co_firstlineno}".encode() + code.co_code)
    for file in files:
        with suppress(OSError):
            parts.add(sha256(Path(file).read_bytes()).digest())
    return sha256(b"".join(sorted(parts))).hexdigest()[:16]
