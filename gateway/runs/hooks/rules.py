"""Whether a call needs approval, which its tool may leave to a rule."""

import copy

from gateway.runs.hooks.calling import Hook, HookFailed, Hooks
from gateway.tools.base import ToolCall, ToolContext


async def needs_approval(hooks: Hooks, call: ToolCall, context: ToolContext) -> bool:
    """A rule that fails, or answers with anything but a bool, leaves it to a person."""
    rule = call.tool.approval if call.tool else True
    if isinstance(rule, bool):
        return rule
    hook = Hook.of(rule)._replace(name=f"the approval rule of {call.name}")
    try:
        return bool(await hooks.guard(hook, copy.deepcopy(call.arguments), context, gives=bool))
    except HookFailed:
        return True
