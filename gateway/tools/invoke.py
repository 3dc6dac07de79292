"""One call of one tool: whatever happens in it becomes text for the model."""

import asyncio
import logging
import traceback
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gateway.config.redaction import Redactor
from gateway.errors import Refuse
from gateway.messages import Json
from gateway.tools.base import Tool, ToolCall, ToolContext, ToolError
from gateway.tools.output import Image, ToolOutput, as_json, as_text

log = logging.getLogger("gateway")


class Outcome(NamedTuple):
    """`content` is what the model is told. `data` is already written as JSON."""

    content: str
    is_error: bool = False
    denied: bool = False
    data: bytes | None = None
    images: Sequence[Image] = ()


def outcome_of(result: object) -> Outcome:
    """For a call that succeeded, whatever it returned."""
    if not isinstance(result, ToolOutput):
        return Outcome(as_text(result))
    data = None if result.data is None else as_json(result.data).encode()
    images = result.images or ()
    listed = tuple(images if isinstance(images, Iterable) else [images])
    return Outcome(as_text(result.content), data=data, images=listed)


async def invoke(call: ToolCall, context: ToolContext, timeout: float, redact: Redactor) -> Outcome:
    """`timeout` holds for a tool that has none of its own."""
    tool, arguments = call.tool, call.arguments
    assert tool
    timeout = tool.timeout or timeout
    # In a task of its own, so that a tool which ignores cancellation cannot hold up the run.
    task = asyncio.create_task(_guarded(tool, arguments, context, redact))
    try:
        finished, _ = await asyncio.wait([task], timeout=timeout)
    finally:
        task.cancel()
    if not finished:
        return Outcome(f"Error: {tool.name} timed out after {timeout:g} s.{_doubt(tool)}", True)
    return Outcome("Error: The tool cancelled itself.", True) if task.cancelled() else task.result()


async def _guarded(tool: Tool, arguments: Json, context: ToolContext, redact: Redactor) -> Outcome:
    try:
        try:
            return outcome_of(await tool.run(arguments, context))
        except ToolError as error:
            return Outcome(f"Error: {error}", True)
    except (asyncio.CancelledError, Refuse):
        raise
    except BaseException as error:  # even KeyboardInterrupt, which would stop the event loop
        log.warning("tool %s raised %s", tool.name, for_the_log(error, redact))
        return Outcome(f"Error: {tool.name} failed unexpectedly.{_doubt(tool)}", True)


def _doubt(tool: Tool) -> str:
    return "" if tool.read_only else " It may still have taken effect."


def for_the_log(error: BaseException, redact: Redactor) -> str:
    """Indented and escaped, since its text may quote a user, who must not write log lines."""
    lines = redact("".join(traceback.format_exception(error, limit=-5))).splitlines()
    escaped = (line if line.isprintable() else repr(line) for line in lines)
    return "\n  ".join((type(error).__name__, *(line[:2000] for line in escaped)))
