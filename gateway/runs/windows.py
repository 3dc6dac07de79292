"""Keeps a history that has outgrown the model's window going. The store still has all of it."""

import math
from itertools import takewhile

from cachetools import FIFOCache
from msgspec.structs import replace

from gateway.engine.seams import CallModel
from gateway.errors import TOO_LONG, GatewayError
from gateway.messages import Message
from gateway.store.plan import Plan
from gateway.streaming.assembler import Assembler
from gateway.streaming.history import size
from gateway.streaming.shortening import shortened
from gateway.upstream.request import ModelRequest

_REMEMBERED = 10_000
"""Conversations whose budgets a node keeps."""
_RUNG = 1.25
"""Budgets are powers of this, so that nodes which learn apart still cut at the same places."""


class Windows:
    """How many characters fit, learnt from refusals.

    It is learnt for each conversation: scripts and tools differ too much for one to speak for
    another. A node that has forgotten it, or never knew, pays a refused call or two.
    """

    def __init__(self) -> None:
        self._budgets = FIFOCache[tuple[str, str, str], int](_REMEMBERED)

    @staticmethod
    def may_cut(plan: Plan) -> bool:
        """Not a client's own history: given the provider's error, it compacts that itself."""
        request = plan.request
        return bool(request.conversation or request.alias or (request.previous and request.keep))

    async def call(
        self, plan: Plan, call_model: CallModel, request: ModelRequest, reply: Assembler
    ) -> None:
        """Wraps the model seam."""
        name, scope = plan.request.conversation or plan.request.alias, plan.caller.account
        key = scope, plan.model, name or plan.id
        earlier = scope, plan.model, plan.request.previous or ""
        budget = self._budgets.get(key) or self._budgets.get(earlier)
        question = _question(plan)
        messages = shortened(request.messages, budget, question) if budget else request.messages
        rungs = 1
        while True:
            refusal = None
            try:
                await call_model(replace(request, messages=messages), reply)
                if not reply.filled_window:
                    break
            except GatewayError as error:
                if error.failure.code != TOO_LONG or reply.has_output:
                    raise
                refusal = error
            too_much = size(messages)
            budget = int(_RUNG ** (math.ceil(math.log(too_much, _RUNG)) - rungs)) - 1
            messages, rungs = shortened(request.messages, budget, question), 2
            if size(messages) >= too_much:  # there is nothing left to cut
                if refusal:
                    raise refusal
                return
            if reply.has_output:  # an answer that the window cut short: the next will have room
                break
        if budget:  # only one that worked: a single huge question must not shrink later turns
            self._budgets[key] = budget


def _question(plan: Plan) -> Message | None:
    """The first of the user's messages that end the request. A front end resends failed ones."""
    sent = [] if plan.request.alias else plan.request.prompt.messages
    last = takewhile(lambda m: m.role == "user", (m for m in reversed(sent) if not m.is_system))
    asked = [message for message in plan.history if message.role == "user"]
    return next(iter(asked[-(len([*last]) or 1) :]), None)
