"""Chooses the upstream for a model, and its fallbacks."""

import logging
import time
from collections.abc import Awaitable
from fnmatch import fnmatchcase
from typing import NamedTuple

import httpx
from msgspec import UNSET

from gateway.config.redaction import Redactor
from gateway.config.settings import Settings
from gateway.errors import UpstreamError
from gateway.upstream.connection import Connection
from gateway.upstream.cost import Rates
from gateway.upstream.prices import Prices
from gateway.upstream.refusals import cleaned, without_address

log = logging.getLogger("gateway")


class Target(NamedTuple):
    connection: Connection
    model: str
    is_fallback: bool = False


class Router:
    def __init__(
        self, settings: Settings, redact: Redactor, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        self.agents, aliases = settings.resolved_agents(), settings.aliases
        self._aliases = aliases | {n: aliases.get(a.model, a.model) for n, a in self.agents.items()}
        self._prices = Prices(settings.prices)
        self.redact = redact
        self.connections = {
            name: Connection(name, upstream, transport)
            for name, upstream in settings.upstreams.items()
        }
        self._patterns = [
            (pattern, connection)
            for connection in self.connections.values()
            for pattern in connection.settings.models
        ]
        self._default = next(c for c in self.connections.values() if not c.settings.models)

    def first_choice(self, model: str) -> Target:
        model = self._aliases.get(model, model)
        for pattern, connection in self._patterns:
            if fnmatchcase(model, pattern):
                return Target(connection, model)
        return Target(self._default, model)

    def targets(self, model: str) -> list[Target]:
        """In the order to try them: one that is cooling down is the last resort."""
        first = self.first_choice(model)
        if not (fallbacks := first.connection.settings.fallbacks):
            return [first]
        others = [
            Target(self.connections[f.upstream], f.model or first.model, True) for f in fallbacks
        ]
        now = time.monotonic()
        return sorted([first, *others], key=lambda target: target.connection.cooling_until > now)

    def rates(self, target: Target) -> Awaitable[Rates | None]:
        return self._prices.rates(target.connection.settings.base_url, target.model)

    async def knows_price(self, model: str) -> bool:
        """Wherever a request for it may end up."""
        return all([await self.rates(target) for target in self.targets(model)])

    def explain(self, error: UpstreamError, target: Target, key: str | None) -> UpstreamError:
        """Logs which upstream failed, and makes the error fit for a client to see."""
        connection = target.connection

        def clean(text: str) -> str:
            return without_address(self.redact(text, key), connection.settings.base_url)

        failure = error.failure = cleaned(error.failure, clean)
        # A provider's own words may quote what a user said, so they stay out of the log.
        said = failure.message if failure.provider_code is UNSET else failure.request_id
        facts = " ".join(filter(None, (said, self.redact(error.private, key))))
        level = logging.DEBUG if error.request_at_fault else logging.WARNING
        log.log(level, "%s gave %d%s", connection, failure.status, facts and f": {facts}")
        return error.reworded(failure.message)

    async def close(self) -> None:
        for connection in self.connections.values():
            await connection.close()
