"""Where runs and conversations outlive the process.

`base.py` says what a store must do, and `backends/` does it. Each kind of record is a module, whose
first lines give its keys. There, a function named with -ing, such as `saving`, does no I/O: it
returns writes, so that its caller can commit those of several records as one change.
"""

from pathlib import Path

from msgspec.structs import replace

from gateway.config.redaction import public_url
from gateway.config.settings import Settings
from gateway.errors import ConfigError
from gateway.store.backends.default_file import file_for
from gateway.store.backends.sqlite import SqliteStore
from gateway.store.base import Store


def with_store(settings: Settings, app: Path, *, inherit: bool = True) -> Settings:
    """With `store` filled in, if it was left to the default."""
    if settings.store or settings.demo:
        return replace(settings, store=settings.store or "memory")
    return replace(settings, store=str(file_for(app, inherit=inherit)))


def store_name(settings: Settings) -> str:
    """Fit to be shown: a path, `memory`, or a URL without its password."""
    location = settings.store or "memory"
    return public_url(location) if settings.store_server else location


def make_store(settings: Settings) -> Store:
    location, server = settings.store or "memory", settings.store_server
    try:
        if server == "redis":
            from gateway.store.backends.redis import RedisStore

            return RedisStore(location, settings.runs.lease)
        if server == "postgres":
            from gateway.store.backends.postgres import PostgresStore

            return PostgresStore(location, settings.runs.lease)
    except ModuleNotFoundError:
        raise ConfigError(f"This `store` needs an extra: pip install '.[{server}]'") from None
    if "://" in location:
        raise ConfigError("`store` must be a file's path, `memory`, postgresql://… or redis://…")
    return SqliteStore(None if location == "memory" else Path(location).expanduser())
