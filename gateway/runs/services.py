"""What all the runs of one gateway share."""

from dataclasses import dataclass

from gateway.config.redaction import Redactor
from gateway.config.settings import Settings
from gateway.runs.trace import Observer
from gateway.store.base import Store
from gateway.store.writer import StoreWriter
from gateway.tools.registry import Registry
from gateway.upstream.router import Router


@dataclass(frozen=True, slots=True)
class Services:
    node: str
    settings: Settings
    router: Router
    registry: Registry
    store: Store
    writer: StoreWriter
    redact: Redactor
    observe: Observer
