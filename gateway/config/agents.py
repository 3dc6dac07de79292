"""Named agents: a model with a system prompt and tools, asked for as a model."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Struct

from gateway.callers import Caller, Positive
from gateway.config.table import Table, about
from gateway.errors import ConfigError


class AgentSettings(Table, frozen=True):
    """One agent. Its name is what a client asks for as the model."""

    model: Annotated[str | None, about("A model, an alias or another agent. Default: `model`.")] = (
        None
    )
    system: Annotated[str | None, about("Follows the top-level `system`.")] = None
    tools: Annotated[
        list[str] | None, about("Glob patterns, within the caller's. Default: all.")
    ] = None
    max_rounds: Annotated[Positive | None, about("Replaces `max_rounds`.")] = None


class Agent(Struct, frozen=True):
    """An agent together with those that it builds on. A tool must match each list of `tools`."""

    model: str
    system: tuple[str, ...] = ()
    tools: tuple[list[str], ...] = ()
    max_rounds: int | None = None

    def narrowing(self, caller: Caller) -> Caller:
        """One who may use only the tools that both the caller and this agent may."""
        for patterns in self.tools:
            caller = Caller("", tools=patterns, parent=caller)
        return caller


def resolved(
    agents: Mapping[str, AgentSettings], aliases: Mapping[str, str], default_model: str
) -> dict[str, Agent]:
    """Each agent, under its name and its aliases. Raises `ValueError` for a loop of names."""
    if both := agents.keys() & aliases.keys():
        raise ValueError(f"{min(both)!r} is in both `agents` and `aliases`")

    def agent_of(name: str, path: tuple[str, ...]) -> Agent:
        if (own := aliases.get(name, name)) not in agents:
            return Agent(name)
        if own in path:
            loop = " → ".join((*path, own))
            raise ValueError(f"`agents.{path[-1]}.model` leads to no model, but in a loop: {loop}")
        entry = agents[own]
        base = agent_of(entry.model or default_model, (*path, own))
        return Agent(
            base.model,
            (*base.system, entry.system) if entry.system else base.system,
            base.tools if entry.tools is None else (*base.tools, entry.tools),
            entry.max_rounds or base.max_rounds,
        )

    names = (name for name in (*agents, *aliases) if aliases.get(name, name) in agents)
    return {name: agent_of(name, ()) for name in names}


def check_tools(agents: Mapping[str, AgentSettings], tools: Collection[str]) -> None:
    for name, agent in agents.items():
        for pattern in agent.tools or ():
            if not any(fnmatchcase(tool, pattern) for tool in tools):
                known = ", ".join(tools)[:500] or "none"
                raise ConfigError(f"`agents.{name}.tools`: no tool matches {pattern!r} ({known})")
