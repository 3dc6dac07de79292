"""After a failure: try again, try a fallback, or give up."""

import asyncio
import logging
import random
import time

from gateway.errors import GatewayError, UpstreamError
from gateway.upstream.refusals import seconds_to_wait
from gateway.upstream.router import Router, Target

log = logging.getLogger("gateway")

_FIRST_BACKOFF = 0.25


class Attempts:
    """The tries at one call: ask `target`, and report to `failed` until that raises."""

    __slots__ = ("_client_key", "_first_error", "_router", "_targets", "_tries")

    def __init__(self, router: Router, targets: list[Target], client_key: str | None) -> None:
        self._router = router
        self._targets = targets
        self._client_key = client_key
        self._tries = 0
        self._first_error: UpstreamError | None = None

    @property
    def target(self) -> Target:
        return self._targets[0]

    async def failed(self, error: GatewayError, *, repeatable: bool) -> None:
        """`repeatable` says that nothing of this try has reached the client or been started."""
        target = self.target
        request_at_fault = error.failure.status < 500
        if isinstance(error, UpstreamError):
            request_at_fault = error.request_at_fault
            self._router.explain(error, target, self._client_key)
            wait = self._wait_before_retry(error, target) if repeatable else None
            if wait is not None:
                self._tries += 1
                await asyncio.sleep(wait)
                return
            if not request_at_fault:
                self._first_error = self._first_error or error
                self._cool_down(error, target)
        # A request that one fallback refuses may still suit the next.
        if not repeatable or (request_at_fault and not target.is_fallback):
            raise error
        self._tries = 0
        del self._targets[0]
        if not self._targets:
            raise self._first_error or error
        log.warning("Trying a fallback for %s", target.connection)

    def _wait_before_retry(self, error: UpstreamError, target: Target) -> float | None:
        settings = target.connection.settings
        if not error.transient or self._tries >= settings.retries:
            return None
        wait = seconds_to_wait(error.failure)
        if wait is None:
            backoff: float = _FIRST_BACKOFF * 2**self._tries * random.uniform(0.5, 1)
            return min(backoff, settings.max_retry_wait)
        return wait if wait <= settings.max_retry_wait else None

    def _cool_down(self, error: UpstreamError, target: Target) -> None:
        connection, status = target.connection, error.failure.status
        own_limit = connection.settings.forward_key and self._client_key
        if status >= 500 or ((status == 429 or error.out_of_credit) and not own_limit):
            connection.cooling_until = time.monotonic() + connection.settings.cooldown
