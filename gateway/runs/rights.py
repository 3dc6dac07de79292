"""Holds a request to what its caller may do."""

from gateway.callers import Caller
from gateway.errors import GatewayError
from gateway.messages import Prompt
from gateway.streaming.marks import REFERENCE
from gateway.upstream.router import Router

_SAMPLING = frozenset(
    {"temperature", "top_p", "top_k", "min_p", "seed", "stop", "n", "logit_bias", "user"}
    | {"frequency_penalty", "presence_penalty", "repetition_penalty", "logprobs", "top_logprobs"}
    | {"max_tokens", "max_completion_tokens", "reasoning_effort", "verbosity", "response_format"}
    | {"tool_choice", "parallel_tool_calls", "stream_options", "metadata", "store"}
    | {"prompt_cache_key", "safety_identifier"}
)
_OTHER_MODELS = ("models", "fallbacks")
"""Fields by which a router behind the gateway could be sent to another model."""


def check_model(caller: Caller, model: str) -> None:
    if not caller.may_use_model(model):
        message = f"This caller may not use the model {model!r}."
        raise GatewayError(403, "model_not_allowed", message, param="model")


def _has_budget(caller: Caller) -> bool:
    return any(holder.quota and holder.quota.usd_per_day for holder in caller.lineage)


async def check_price(caller: Caller, model: str, router: Router) -> None:
    """Or a budget would count its use as free."""
    if _has_budget(caller) and not await router.knows_price(model):
        message = (
            f"This caller has a budget (usd_per_day), and the price of {model!r} or of a fallback "
            "is unknown. The operator can add it to [prices]."
        )
        raise GatewayError(403, "price_unknown", message, param="model")


def check_prompt(caller: Caller, prompt: Prompt) -> None:
    if any(holder.models is not None for holder in caller.lineage) or _has_budget(caller):
        for name in _OTHER_MODELS:
            if name in prompt.options or name in (prompt.native or ()):
                raise _forbidden(
                    f"`{name}`, since it is held to certain models or to a budget", name
                )
    if caller.trusted:
        return
    for message in (*prompt.instructions, *prompt.messages):
        has_call = message.calls or message.chat.get("function_call")
        if message.role not in ("user", "assistant") or has_call:
            raise _forbidden("system messages, tool calls or tool results", "messages")
    # What the gateway does not understand could reach the provider's own tools and stored data.
    unknown = (
        prompt.opaque,
        *prompt.hints,
        "tools.type" if prompt.call_forms else None,
        *(m.opaque for m in prompt.messages if not (m.run and m.opaque == REFERENCE)),
        *(name for name, value in prompt.options.items() if value and name not in _SAMPLING),
        *("tools.type" for tool in prompt.tools if tool.get("type", "function") != "function"),
    )
    if part := next(filter(None, unknown), None):
        raise _forbidden(f"`{part[:100]}`", part[:100])


def _forbidden(what: str, param: str) -> GatewayError:
    return GatewayError(403, "forbidden", f"This caller may not send {what}.", param=param)
