"""One call of one tool: whatever happens in it becomes text for the model."""

import asyncio
import logging
import traceback

from gateway.config.redaction import Redactor
from gateway.messages import Json
from gateway.tools.base import Tool, ToolContext, ToolError

log = logging.getLogger("gateway")

Outcome = tuple[str, bool]
"""What the model is told, and whether it is an error."""


async def invoke(
    tool: Tool, arguments: Json, context: ToolContext, timeout: float, redact: Redactor
) -> Outcome:
    # In a task of its own, so that a tool which ignores cancellation cannot hold up the run.
    task = asyncio.create_task(_guarded(tool, arguments, context, redact))
    try:
        finished, _ = await asyncio.wait([task], timeout=timeout)
    finally:
        task.cancel()
    if finished:
        return ("Error: The tool cancelled itself.", True) if task.cancelled() else task.result()
    doubt = "" if tool.read_only else " It may still have taken effect."
    return f"Error: {tool.name} timed out after {timeout:g} s.{doubt}", True


async def _guarded(tool: Tool, arguments: Json, context: ToolContext, redact: Redactor) -> Outcome:
    try:
        return await tool.run(arguments, context), False
    except ToolError as error:
        return f"Error: {error}", True
    except Exception as error:
        # The message may quote the user's words, so only the place is logged.
        frames = "".join(traceback.format_tb(error.__traceback__)[-3:])
        log.warning(
            "tool %s raised %s\n%s", tool.name, type(error).__name__, redact(frames).rstrip()
        )
        return f"Error: {str(error) or type(error).__name__}", True


def presentable(text: str, limit: int, redact: Redactor) -> str:
    text = redact(text)
    if len(text) > limit:
        text = (
            f"{text[:limit]}\n[Cut: the result was truncated to {limit} of {len(text)} characters.]"
        )
    return text.encode(errors="replace").decode()  # lone surrogates cannot be sent as JSON
