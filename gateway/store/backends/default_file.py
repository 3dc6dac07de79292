"""Each app that names no store gets a SQLite file of its own, in the user's state folder."""

import hashlib
import os
import sysconfig
from pathlib import Path
from types import FrameType

import platformdirs
from filelock import FileLock

from gateway.errors import ConfigError

_NAME = "gateway.db"


def app_of(caller: FrameType | None, config: str | os.PathLike[str] | None) -> Path:
    """What tells one app from another, whichever folder or server it is started from.

    For a program, that is the file which makes the `Gateway`, itself or through a function of its
    own. For the `gateway` command, it is the config file, or where that would be.
    """
    if not caller or caller.f_globals.get("__name__", "").startswith("gateway."):
        return Path(config or "gateway.toml").absolute()
    while caller.f_code.co_name != "<module>" and (outer := caller.f_back):
        if _is_library(outer.f_code.co_filename):
            break
        caller = outer
    return Path(caller.f_globals.get("__file__", "interactive")).absolute()


def _is_library(file: str) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return bool(is_installed) or file.startswith((sysconfig.get_path("stdlib"), "<frozen"))


def file_for(app: Path, *, inherit: bool) -> Path:
    """Format 1 had one file for all apps. With `inherit`, this one gets it if no other has."""
    folder = platformdirs.user_state_path("streaming-tool-gateway")
    shared, heir = folder / _NAME, folder / f"{_NAME}-owner"
    identity = os.fsencode(os.path.normpath(app))
    try:
        if shared.exists():
            with FileLock(f"{heir}.lock", mode=0o600):
                if inherit and not heir.exists():
                    heir.touch(mode=0o600)
                    heir.write_bytes(identity)
                if heir.exists() and heir.read_bytes().strip() == identity:
                    return shared
    except OSError as error:
        raise ConfigError(f"Cannot use the store {shared}: {error.strerror}") from None
    return folder / f"{app.parent.name[:40]}-{hashlib.sha256(identity).hexdigest()[:12]}" / _NAME
