"""What all tables of the settings are made of."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from gateway.config.headers import check_key, fits_header

Seconds = Annotated[float, Meta(gt=0)]


def about(description: str) -> Meta:
    """A setting's line in the generated reference."""
    return Meta(description=description)


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """Checks keys, addresses and headers without quoting them, since any may be secret."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if name in ("key", "api_key"):
                check_key(getattr(self, name))
            if name.endswith("url") and (url := getattr(self, name)) is not None:
                parts = urlsplit(url)
                if parts.scheme not in ("http", "https") or not parts.hostname:
                    raise ValueError(f"`{name}` must start with http:// or https:// and a host")
        for name, value in getattr(self, "headers", {}).items():
            if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and fits_header(value)):
                raise ValueError(f"header {name!r} must be one line of ASCII, with no outer spaces")
