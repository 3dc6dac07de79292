"""Lets any worker of one `gateway serve` answer a scrape for them all.

Each keeps its samples in a file. The store is not used, so that its outage can still be seen.
"""

import asyncio
import logging
from pathlib import Path

import msgspec

from gateway.observe.metrics import FAMILIES, Metrics, Sample
from gateway.store.backends.presence import Presence

log = logging.getLogger("gateway")

_SAVE_SECONDS = 0.2


class Workers:
    def __init__(self, folder: Path, node: str, metrics: Metrics) -> None:
        self._file = folder / f"{node}.json"
        self._metrics = metrics
        self._saved = b""
        self._presence = Presence(folder / "live")
        self._presence.join(node)
        self._saving = asyncio.create_task(self._keep_saving())

    def samples(self) -> list[Sample]:
        """Only what is saved counts, or a total could fall when another worker is asked next.

        A dead worker's counts stay in the totals, but it has nothing open any more.
        """
        self._save()
        live = self._presence.live_nodes()
        return [
            sample
            for file in self._file.parent.glob("*.json")
            for sample in msgspec.json.decode(file.read_bytes(), type=list[Sample])
            if file.stem in live or FAMILIES[sample[0]].kind != "gauge"
        ]

    def close(self) -> None:
        self._saving.cancel()
        self._save()
        self._presence.leave()

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            self._save()

    def _save(self) -> None:
        data = msgspec.json.encode(self._metrics.samples())
        if data == self._saved:
            return
        self._saved, draft = data, self._file.with_suffix(".new")
        try:
            draft.write_bytes(data)
            draft.replace(self._file)
        except OSError as error:
            log.warning("this worker's metrics cannot be shared: %s", error)
