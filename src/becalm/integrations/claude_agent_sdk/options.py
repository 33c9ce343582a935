"""The user's options: those that cannot be kept, and what the program is given instead."""

import os
from dataclasses import replace
from pathlib import Path

import claude_agent_sdk as sdk
from claude_agent_sdk.types import _warn_if_can_use_tool_shadowed

from becalm.integrations.claude_agent_sdk import upstream
from becalm.integrations.claude_agent_sdk.transcripts import RESUME_PROMPT
from becalm.model.errors import BadInput

PROJECT = "workspace"
"""The name of the transcripts' folder. The program would derive one from the workspace's path."""

_REFUSED = {
    "session_store": "The run's journal keeps the transcript.",
    "resume_session_at": "Use `becalm rewind`.",
    "resume_drops_turn": "Use `becalm rewind`.",
    "enable_file_checkpointing": "The workspace keeps the files, and `becalm rewind` takes them back.",
    "user": "Run the worker as that user.",
}
_OTHER_PROVIDERS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_OUTLIVE_A_CALL = (
    *("CronCreate", "CronDelete", "CronList", "Monitor", "RemoteTrigger", "ScheduleWakeup", "Workflow"),
    *("EnterWorktree", "ExitWorktree", "ListAgents", "SendMessage"),
)
"""Tools that start work, or set up state, which no outcome could cover."""
_FIXED = {
    "API_FORCE_IDLE_TIMEOUT": "0",
    "API_TIMEOUT_MS": str(2**31 - 1),  # A request is held for as long as its call waits at the gate.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",  # Or a `cd` would last until the next pause.
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",  # They say whose request it is: the session's, a subagent's or a tool's.
    "CLAUDE_CODE_PROJECT_DIR_NAME": PROJECT,
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",  # So that no settings file can lead around the proxy.
    "CLAUDE_CODE_RESUME_PROMPT": RESUME_PROMPT,
    "NO_PROXY": "127.0.0.1",
}


def check(options: sdk.ClaudeAgentOptions, root: Path) -> None:
    if not isinstance(options, sdk.ClaudeAgentOptions):
        raise BadInput(f"options takes ClaudeAgentOptions, not {type(options).__name__}.")
    for name, instead in _REFUSED.items():
        if getattr(options, name):
            raise BadInput(f"A wrapped session cannot use the option {name}. {instead}")
    for name in _OTHER_PROVIDERS:
        if options.env.get(name, os.environ.get(name, "")).lower() not in ("", "0", "false"):
            raise BadInput(
                f"{name} is set, but becalm meters only Anthropic's own API. "
                "Unset it, and set ANTHROPIC_BASE_URL to a gateway that speaks that API."
            )
    _warn_if_can_use_tool_shadowed(options)
    if not is_inside(root, options.cwd or "."):
        raise BadInput(
            f"cwd {os.fspath(options.cwd or '')!r} is outside the run's workspace, where no checkpoint covers it. "
            "Leave it out, and copy the folder in first: await becalm.workspace(seed=...)."
        )


def is_inside(root: Path, path: str | Path) -> bool:
    """Going by its name alone, since a replay must decide the same."""
    return Path(os.path.normpath(root / path)).is_relative_to(root)


def for_program(options: sdk.ClaudeAgentOptions) -> sdk.ClaudeAgentOptions:
    """Return the options without what the session sees to itself, since a new program would count from nothing."""
    unanswered = () if options.can_use_tool else ("AskUserQuestion",)
    return replace(
        options,
        max_turns=None,
        max_budget_usd=None,
        continue_conversation=False,
        fork_session=False,
        disallowed_tools=[*options.disallowed_tools, *_OUTLIVE_A_CALL, *unanswered],
        extra_args={**options.extra_args, "session-mirror": None},
    )


def variables(options: sdk.ClaudeAgentOptions) -> dict[str, str]:
    given = {name: value for name, value in options.env.items() if name not in upstream.VARIABLES}
    direct = ",".join(filter(None, [given.get("no_proxy") or given.get("NO_PROXY"), _FIXED["NO_PROXY"]]))
    own = {"CLAUDE_CODE_ENTRYPOINT": "sdk-py", "CLAUDE_AGENT_SDK_VERSION": sdk.__version__}
    return own | given | _FIXED | {"NO_PROXY": direct, "no_proxy": direct}
