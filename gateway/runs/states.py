"""A run's states, and the moves between them. Any other move is a bug, and raises."""

from typing import Literal

State = Literal["new", "running", "stopping", "ending", "done", "left"]
Move = Literal["start", "stop", "end", "tell", "leave"]

MOVES: dict[State, dict[Move, State]] = {
    # Admitted or recovered, but its task has yet to take a step.
    "new": {"start": "running", "stop": "stopping", "leave": "left"},
    # The engine is at work, or waits on a `tool_request`.
    "running": {"stop": "stopping", "leave": "left"},
    # Its reason is settled. Side effects that have begun are finishing.
    "stopping": {"stop": "stopping", "end": "ending", "leave": "left"},
    # Its `done` is made, and is being stored. One move leads here and none back: there is one.
    "ending": {"stop": "ending", "tell": "done", "leave": "left"},
    "done": {"stop": "done", "leave": "done"},
    # Parked, or taken by another node. Its subscribers follow it in the store.
    "left": {"stop": "left", "tell": "left", "leave": "left"},
}


def after(state: State, move: Move) -> State:
    if move not in MOVES[state]:
        raise RuntimeError(f"A run that is {state} cannot {move}.")
    return MOVES[state][move]
