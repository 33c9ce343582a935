"""smolagents' tools and managed agents as becalm calls."""

from collections.abc import Callable
from typing import Any

import smolagents
from smolagents.agent_types import handle_agent_input_types, handle_agent_output_types
from smolagents.tools import validate_tool_arguments

import becalm
from becalm.errors import NotHappened
from becalm.integrations.kit import Recorder, Tool

_STEPS = (
    smolagents.MultiStepAgent,
    smolagents.ApiWebSearchTool,
    smolagents.DuckDuckGoSearchTool,
    smolagents.GoogleSearchTool,
    smolagents.VisitWebpageTool,
    smolagents.WebSearchTool,
    smolagents.WikipediaSearchTool,
)


def describe(tool: Any) -> Tool:
    schema, default = {"type": "object", "properties": tool.inputs}, becalm.step if isinstance(tool, _STEPS) else None
    return Tool(name=tool.name, schema=schema, fn=getattr(tool, "forward", None), default=default)


class GatedTool:
    """Stands for a tool or a managed agent, and has its attributes."""

    def __init__(self, original: Any, run: Callable[..., Any], recorder: Recorder, notes: list[str]) -> None:
        """`notes` is for what the model should be told beside a result, which its code may go on to use."""
        self.original, self._run, self._recorder, self._notes = original, run, recorder, notes

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def __call__(self, *args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any) -> Any:
        """A ToolCallingAgent asks for `sanitize_inputs_outputs`, and a model's code does not."""
        args, kwargs = handle_agent_input_types(*args, **kwargs)
        arguments = self._by_name(args, kwargs)
        # A mistake in the model's code would otherwise raise inside an effect, and leave that in doubt.
        validate_tool_arguments(self.original, arguments)
        outcome = self._recorder.call_sync(describe(self.original), arguments, lambda given: self._run(**given))
        if outcome.rejection is not None:
            if sanitize_inputs_outputs:
                return outcome.rejection
            raise NotHappened(outcome.rejection)  # Or the code would go on as if the tool had run.
        if outcome.note is not None:
            self._notes.append(f"{self.name}: {outcome.note}")
        return (
            handle_agent_output_types(outcome.result, self.output_type) if sanitize_inputs_outputs else outcome.result
        )

    def _by_name(self, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        names = list(self.inputs)
        if len(args) == 1 and not kwargs and isinstance(args[0], dict) and args[0].keys() <= set(names):
            return args[0]
        if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
            raise TypeError(f"{self.name} takes each of these arguments once: {', '.join(names)}.")
        return dict(zip(names, args, strict=False)) | kwargs
