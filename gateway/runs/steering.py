"""Gets a user's message to a run that is going, on whichever node.

The message is stored, the run's node is told, and the sender waits to hear that the run has it.
So one that is accepted joins the history, even after a crash, and one that is refused never does.
"""

import asyncio
from contextlib import suppress
from time import monotonic

from gateway.errors import GatewayError, StoreError
from gateway.runs.node import TICK, Node
from gateway.store import run_record
from gateway.store.base import Store
from gateway.store.nodes import PARKED
from gateway.store.run_record import Record

_MOST = 32
"""Each can add a round, and quotas are checked only when a run starts."""


async def steer(store: Store, node: Node, record: Record, message: str, patience: float) -> None:
    run, deadline = record.run, monotonic() + patience
    while True:
        if not record.node or record.is_cancelled:
            raise _too_late()
        if (number := len(record.steering())) >= _MOST:
            raise GatewayError(429, "too_many_messages", f"A run can be steered {_MOST} times.")
        command = run_record.steering(run, number, message)
        if not any(await store.commit([run_record.commanding(run, record.node, command)])):
            break
        record = await Record.load(store, run)

    with suppress(StoreError):  # only sooner than the chores would
        await node.look(run)
    while (record := await Record.load(store, run)).heard <= number and record.node != PARKED:
        if not record.node:
            raise _too_late()
        if monotonic() > deadline:
            text = "The run's node does not answer. If it gets the message, `steered` will say so."
            raise GatewayError(504, "steer_unconfirmed", text)
        await asyncio.sleep(TICK / 5)


def _too_late() -> GatewayError:
    return GatewayError(409, "run_ended", "The run has ended. Send the message as a new one.")
