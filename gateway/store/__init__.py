"""Where runs and conversations outlive the process."""

from pathlib import Path

import platformdirs

from gateway.config.redaction import public_url
from gateway.config.settings import Settings
from gateway.errors import ConfigError
from gateway.store.base import Store
from gateway.store.sqlite import SqliteStore


def _location(settings: Settings) -> str:
    if settings.store or settings.demo:
        return settings.store or "memory"
    return str(platformdirs.user_state_path("streaming-tool-gateway") / "gateway.db")


def store_name(settings: Settings) -> str:
    """Fit to be shown: a path, `memory`, or a URL without its password."""
    location = _location(settings)
    return public_url(location) if settings.uses_redis else location


def make_store(settings: Settings) -> Store:
    location = _location(settings)
    if settings.uses_redis:
        try:
            from gateway.store.redis import RedisStore
        except ModuleNotFoundError:
            raise ConfigError("A Redis store needs the extra: pip install '.[redis]'") from None
        return RedisStore(location, settings.runs.lease)
    if "://" in location:
        raise ConfigError("`store` must be a file's path, `memory`, or a redis:// or rediss:// URL")
    return SqliteStore(None if location == "memory" else Path(location).expanduser())
