"""Gives each of one gateway's runs its trace, and answers scrapes."""

import asyncio
import logging
from collections.abc import Mapping
from pathlib import Path

from gateway.commands import Sender
from gateway.config.settings import Settings
from gateway.errors import ConfigError
from gateway.observe.metrics import Metrics, ModelLabels
from gateway.observe.run_log import RunLog
from gateway.observe.tally import Tally
from gateway.observe.tracing import Tracing, find_tracing
from gateway.observe.workers import Workers
from gateway.runs.run import Run
from gateway.runs.trace import Trace
from gateway.store.plan import Plan
from gateway.tools.registry import Registry

log = logging.getLogger("gateway")


class Monitor:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        self.metrics = Metrics()
        self.shared_folder: Path | None = None
        """Set before the start of a worker that is one of several."""
        self._log = RunLog()
        self._models = ModelLabels(settings)
        self._registry = registry
        self._tracing: Tracing | None = None
        self._workers: Workers | None = None

    def start(self, node: str, runs: Mapping[str, Run]) -> None:
        self.metrics.gauges |= {
            "open_runs": lambda: len(runs),
            "open_streams": lambda: sum(len(run.journal.subscribers) for run in runs.values()),
        }
        if self.shared_folder:
            self._workers = Workers(self.shared_folder, node, self.metrics)
        try:
            self._tracing = find_tracing()
        except ConfigError as error:  # platforms set OTEL_ variables for every process
            log.warning("%s", error)

    async def close(self) -> None:
        self._log.flush()
        if self._workers:
            self._workers.close()
        if self._tracing:
            await asyncio.to_thread(self._tracing.close)

    def observe(self, plan: Plan, sender: Sender) -> Trace:
        tally = Tally(plan, self._log, self.metrics, self._models, self._registry)
        if not self._tracing:
            return tally
        from gateway.observe.spans import Spans

        return Spans(self._tracing.tracer, plan, sender, tally)

    def scrape(self) -> bytes:
        from gateway.observe.exposition import Exposition  # its library would slow the start

        return Exposition((self._workers or self.metrics).samples()).text()
