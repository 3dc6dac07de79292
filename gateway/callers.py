"""Who is asking, and what they may do."""

from collections.abc import Sequence, Set
from fnmatch import fnmatchcase
from typing import Annotated, Any, NoReturn

from msgspec import Meta, Struct
from msgspec.json import encode
from msgspec.structs import force_setattr, replace

Positive = Annotated[int, Meta(gt=0)]
_MOST_USD = 1e6


class Quota(Struct, frozen=True, forbid_unknown_fields=True):
    """Limits on one caller. They hold across all nodes that share a store."""

    requests_per_minute: Annotated[Positive | None, Meta(description="In any 60 seconds.")] = None
    concurrent_runs: Annotated[Positive | None, Meta(description="Runs going at once.")] = None
    tokens_per_day: Annotated[
        Positive | None, Meta(description="Per UTC day. Checked when a run starts.")
    ] = None
    usd_per_day: Annotated[
        Annotated[float, Meta(gt=0, le=_MOST_USD)] | None,
        Meta(description="The same in US dollars. A model of unknown price is refused."),
    ] = None

    def __post_init__(self) -> None:
        for name in ("requests_per_minute", "concurrent_runs", "tokens_per_day"):
            if (count := getattr(self, name)) is not None and not (
                type(count) is int and count > 0
            ):
                _refuse(self, name, "an integer above 0")
        usd = self.usd_per_day
        if usd is not None and not (type(usd) in (int, float) and 0 < usd <= _MOST_USD):
            _refuse(self, "usd_per_day", "a number above 0, up to a million")


class Caller(Struct, frozen=True):
    """`models` and `tools` are glob patterns; `None` allows all.

    Only a `trusted` caller may send system or tool messages. `parent` is the key that minted an
    end user's token, or a user's team. Every ancestor can act on the caller's runs, and its rights
    and its quota hold for the caller too. `data` is the app's own JSON, for tools and hooks. It is
    stored with each run, and shown to neither the model nor a client.
    """

    id: str
    models: Sequence[str] | None = None
    tools: Sequence[str] | None = None
    approve: bool = True
    trusted: bool = True
    quota: Quota | None = None
    parent: "Caller | None" = None
    data: dict[str, Any] = {}

    def __post_init__(self) -> None:
        for name, kind, wanted in _KINDS:
            if not isinstance(getattr(self, name), kind):
                _refuse(self, name, wanted)
        for name in ("models", "tools"):
            if (patterns := getattr(self, name)) is not None and not _are_patterns(patterns):
                _refuse(self, name, "a list of patterns")
        if self.data != {}:
            try:
                if not encode(self.data).startswith(b"{"):
                    raise TypeError(f"it is a {type(self.data).__name__}")
            except TypeError as error:
                raise TypeError(f"A caller's `data` must be a JSON object: {error}") from None
        if parent := self.parent:
            force_setattr(self, "approve", self.approve and parent.approve)
            force_setattr(self, "trusted", self.trusted and parent.trusted)

    def with_models(self, *models: str) -> "Caller":
        """The same caller with these in place of its own. Its parent's still hold."""
        return replace(self, models=models)

    @property
    def lineage(self) -> "tuple[Caller, ...]":
        """This caller, its parent, and so on."""
        return (self, *self.parent.lineage) if self.parent else (self,)

    def may_use_model(self, name: str) -> bool:
        return _matches(name, self.models) and (not self.parent or self.parent.may_use_model(name))

    def may_use_tool(self, name: str) -> bool:
        return _matches(name, self.tools) and (not self.parent or self.parent.may_use_tool(name))

    @property
    def account(self) -> str:
        """What owns this caller's data. Two keys may each have an end user of the same name."""
        own = f"{len(self.id)}:{self.id}"
        return f"{self.parent.account}/{own}" if self.parent else own

    def owns(self, account: str) -> bool:
        return account == self.account or account.startswith(self.account + "/")


_KINDS: tuple[tuple[str, Any, str], ...] = (
    ("id", str, "a string"),
    ("approve", bool, "True or False"),
    ("trusted", bool, "True or False"),
    ("quota", Quota | None, "a Quota"),
    ("parent", Caller | None, "a Caller"),
)
LOCAL = Caller("local")
"""Whoever uses a gateway that has no keys, and the app itself unless it names another."""


def _are_patterns(given: object) -> bool:
    """One string would be read letter by letter, and a `*` among them would allow all."""
    return isinstance(given, list | tuple | Set) and all(isinstance(each, str) for each in given)


def _refuse(holder: Struct, name: str, wanted: str) -> NoReturn:
    kind = type(holder).__name__
    raise TypeError(f"{kind}: `{name}` must be {wanted}, not {getattr(holder, name)!r}.")


def _matches(name: str, patterns: Sequence[str] | None) -> bool:
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)
