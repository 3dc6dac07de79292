"""Two agents, with their tools and hooks."""

import re
from typing import Any

from pydantic import PositiveInt

from gateway import Caller, Gateway, Quota, ToolContext, ToolError, ToolOutput, hooks, tool
from gateway.events import Done

from . import shop

APPROVAL_ABOVE = 100
CARD = re.compile(r"(?:\d[ -]?){9,15}(\d{4})")

AGENTS = {
    "support": {
        "system": "You are a shop's support agent. Be brief. Use your tools, and never guess.",
        "tools": ["find_order", "refund", "ask_policy"],
    },
    "policy": {
        "system": "Answer from this policy alone. Damaged goods are refunded in full. "
        "Unused goods may be returned within 30 days. An order is refunded at most once.",
        "tools": [],
    },
}

# A parent sees its children's runs, and decides their approvals.
STAFF = Caller("staff")


def customer(name: str) -> Caller:
    quota = Quota(requests_per_minute=20, tokens_per_day=200_000)
    return Caller(name, models=["support"], approve=False, trusted=False, quota=quota, parent=STAFF)


def own_order(order_id: int, ctx: ToolContext) -> shop.Order:
    """The model chooses the id, so only the caller can say whose order it may be."""
    order = shop.ORDERS.get(order_id)
    if order is None or order.customer != ctx.caller.id:
        raise ToolError(f"This customer has no order {order_id}.")
    return order


@tool(read_only=True)
async def find_order(order_id: int, ctx: ToolContext) -> str:
    """Look up one of the customer's orders."""
    order = own_order(order_id, ctx)
    return f"{order.item}, ${order.price}, of which ${order.refunded} was refunded"


@tool(approval=lambda arguments, ctx: arguments["dollars"] > APPROVAL_ABOVE)
async def refund(order_id: int, dollars: PositiveInt, ctx: ToolContext) -> ToolOutput:
    """Refund an order, in part or in full."""
    order = own_order(order_id, ctx)
    if order.refunded:  # or many small refunds would get round the approval
        raise ToolError("This order has already had its refund.")
    if dollars > order.price:
        raise ToolError(f"This order cost only ${order.price}.")
    order.refunded = dollars
    receipt = {"order": order_id, "item": order.item, "dollars": dollars, "card": mask(order.card)}
    return ToolOutput(f"Refunded ${dollars}. The customer can see the receipt.", data=receipt)


def mask(text: str) -> str:
    return CARD.sub(r"•••• \1", text)


@hooks.before_model
async def hide_cards_from_model(request: hooks.Request, ctx: hooks.Context) -> None:
    request.edit_text(mask)


@hooks.filter_text
async def hide_cards_from_page(text: str, ctx: hooks.Context) -> str:
    return mask(text)


@hooks.before_model
async def add_context(request: hooks.Request, ctx: hooks.Context) -> None:
    if ctx.model == "support":
        facts = [shop.orders_of(ctx.caller.id), *shop.search(request.question)]
        request.messages.append({"role": "system", "content": "\n".join(facts)})


def make_gateway(**settings: Any) -> Gateway:
    @tool(read_only=True)
    async def ask_policy(question: str, ctx: ToolContext) -> str:
        """Ask what the shop's policy on returns and refunds allows."""
        caller = ctx.caller.with_models("policy")
        async for event in gateway.run(question, model="policy", caller=caller):
            if isinstance(event, Done) and event.reason == "stop":
                return event.text
        raise ToolError("The policy agent gave no answer.")

    gateway = Gateway(
        [find_order, refund, ask_policy],
        hooks=[hide_cards_from_model, hide_cards_from_page, add_context],
        agents=AGENTS,
        store="memory",  # since the shop's orders are too
        **settings,
    )
    return gateway
