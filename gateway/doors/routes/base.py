"""What every class of routes is given."""

from gateway.doors.auth import Gate
from gateway.runs.manager import Runs
from gateway.runs.services import Services


class Routes:
    """A subclass declares each of its routes with `@Operation`."""

    def __init__(self, services: Services, runs: Runs, gate: Gate) -> None:
        self._services = services
        self._settings = services.settings
        self._store = services.store
        self._runs = runs
        self._gate = gate
