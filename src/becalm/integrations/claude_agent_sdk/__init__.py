"""The Claude Agent SDK: each model request and each tool of a session is a recorded call.

The SDK's program sends its requests to a proxy, which hands it the model's answers one tool at a time. So between two
calls the program is always waiting for an answer, and can be killed there. Each outcome holds what the transcript
gained, from which any worker can bring a new program to the same place.
"""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing
from typing import Any, TypeVar, Unpack, cast

from becalm.integrations._extras import needs
from becalm.model.errors import BadInput

with needs("claude-agent-sdk"):
    import claude_agent_sdk as sdk

    from becalm.integrations._models.calls import ModelOptions
    from becalm.integrations._tools.calls import ToolOptions
    from becalm.integrations.claude_agent_sdk.client import Client
    from becalm.integrations.claude_agent_sdk.session import Calls

__all__ = ["wrap"]

T = TypeVar("T")


def wrap(target: T, *, tools: ToolOptions | None = None, **options: Unpack[ModelOptions]) -> T:
    """The SDK's `query` or `ClaudeSDKClient`, for use inside a `@becalm.agent`. Sessions work in the run's workspace.

    A tool that only reads, or edits the workspace, is a step. Any other is an effect, unless `tools` has another
    decorator for its name.
    """
    calls = Calls(tools, options)

    class ClaudeSDKClient(Client):
        _calls = calls

    async def query(
        *, prompt: str | AsyncIterable[dict[str, Any]], options: sdk.ClaudeAgentOptions | None = None
    ) -> AsyncIterator[sdk.Message]:
        async with ClaudeSDKClient(options) as client:
            await client.query(prompt)
            async with aclosing(client.receive_messages()) as messages:
                async for message in messages:
                    yield message
            client.raise_if_failed()

    if target is not sdk.query and target is not sdk.ClaudeSDKClient:
        raise BadInput("wrap takes claude_agent_sdk.query, or the class ClaudeSDKClient: query = wrap(query).")
    return cast(T, query if target is sdk.query else ClaudeSDKClient)
