"""What all the runs of one gateway share."""

from dataclasses import dataclass

from gateway.observe.base import Observer
from gateway.redaction import Redactor
from gateway.runs.scribe import Scribe
from gateway.settings import Settings
from gateway.store.base import Store
from gateway.tools.registry import Registry
from gateway.upstream.router import Router


@dataclass(frozen=True, slots=True)
class Services:
    node: str
    settings: Settings
    router: Router
    registry: Registry
    store: Store
    scribe: Scribe
    redact: Redactor
    observe: Observer
