"""Decides whether a request may come in, and whose it is."""

import hashlib
import inspect
import ipaddress
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.json import encode
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection

from gateway.callers import LOCAL, Caller
from gateway.commands import Name
from gateway.config.headers import fits_header
from gateway.config.settings import DAY, Settings
from gateway.errors import ConfigError, GatewayError
from gateway.messages import Json
from gateway.store import tokens
from gateway.store.base import Store

Authenticator = Callable[[HTTPConnection], Awaitable[Caller | str | None] | Caller | str | None]

OWN_CALLER = "gateway.caller"
"""The scope key by which the app's own code names a caller. No request can set it."""

_TOKEN_PREFIX = "gwt_"
_DATA_BYTES = 16 * 1024


class TokenRequest(Struct, forbid_unknown_fields=True):
    """A token for one end user. It can only narrow what its key may do."""

    user: Name
    expires_in: Annotated[int, Meta(gt=0, le=DAY)] = 3600
    models: list[str] | None = None
    tools: list[str] | None = None
    approve: bool = False
    trusted: bool = False
    data: Json = {}

    def __post_init__(self) -> None:
        if len(encode(self.data)) > _DATA_BYTES:
            raise ValueError(f"`data` is larger than {_DATA_BYTES} bytes")


class Gate:
    def __init__(
        self, settings: Settings, store: Store, authenticate: Authenticator | None
    ) -> None:
        self._settings = settings
        self._store = store
        self._authenticate = authenticate
        self._origins = {origin.rstrip("/").lower() for origin in settings.allowed_origins}
        self._named = {
            name: Caller(name, key.models, key.tools, key.approve, quota=key.quota)
            for name, key in settings.keys.items()
        }
        # Found by digest, so that the time a look-up takes says nothing about a key.
        self._by_digest = {_digest(key.key): self._named[n] for n, key in settings.keys.items()}
        self.is_open = not (settings.keys or authenticate)
        if self.is_open and "*" in self._origins:
            raise ConfigError('`allowed_origins = ["*"]` needs a key: any page could use the tools')

    def check_listening_on(self, host: str) -> None:
        if self.is_open and not _is_loopback(host):
            raise ConfigError(f"Set GATEWAY_API_KEY to listen on {host}, or leave out --host")

    def allows_origin(self, origin: str) -> bool:
        return "*" in self._origins or origin.lower() in self._origins

    def check_source(self, connection: HTTPConnection, headers: dict[str, str]) -> None:
        host = headers.get("host", "").lower()
        address = (connection.scope.get("server") or ("",))[0]
        if self.is_open and not _is_local(host, address):
            message = "Without a key the gateway answers only on localhost. Set GATEWAY_API_KEY."
            raise GatewayError(403, "foreign_host", message)
        origin = headers.get("origin")
        if origin and origin.lower().partition("://")[2] != host and not self.allows_origin(origin):
            message = f"The origin {origin[:200]!r} is not in `allowed_origins`."
            raise GatewayError(403, "foreign_origin", message)

    async def identify(self, connection: HTTPConnection, headers: dict[str, str]) -> Caller:
        own: Caller | None = connection.scope.get(OWN_CALLER)
        if own:
            return own
        secret = _presented(headers)
        if caller := self._by_digest and self._by_digest.get(_digest(secret)):
            return caller
        if not secret and connection.scope["query_string"]:
            token = connection.query_params.get("token", "")
        else:
            token = secret
        if token.startswith(_TOKEN_PREFIX):
            return await self._holder_of(token)
        if self.is_open:
            return LOCAL
        if self._authenticate and (caller := await self._ask_the_app(connection)):
            return caller
        message = "Send a valid key as `Authorization: Bearer …`, or a minted token as `?token=`."
        raise GatewayError(401, "invalid_api_key", message)

    def upstream_key(self, headers: dict[str, str]) -> str | None:
        """The client's own provider key. The gateway's keys and tokens never count as one."""
        key = headers.get("x-upstream-key") or (_presented(headers) if self.is_open else "")
        key = key.strip()
        usable = fits_header(key) and not key.startswith(_TOKEN_PREFIX)
        return key if key and usable else None

    async def _ask_the_app(self, connection: HTTPConnection) -> Caller | None:
        assert self._authenticate
        found: object
        if inspect.iscoroutinefunction(self._authenticate):
            found = self._authenticate(connection)
        else:
            found = await run_in_threadpool(partial(self._authenticate, connection))
        if inspect.isawaitable(found):
            found = await found
        if not found:
            return None
        if not isinstance(found, Caller | str):
            raise TypeError("`auth` must return a Caller, a caller's id or None")
        return Caller(found) if isinstance(found, str) else found

    async def mint(self, minter: Caller, wish: TokenRequest) -> Json:
        wants_more = (wish.approve and not minter.approve) or (wish.trusted and not minter.trusted)
        if minter.parent:
            raise GatewayError(403, "forbidden", "Only a key can mint tokens.")
        if wants_more:
            raise GatewayError(403, "forbidden", "A token cannot have more rights than its key.")
        key = self._settings.keys.get(minter.id) if self._named.get(minter.id) is minter else None
        token, expires_at = _TOKEN_PREFIX + secrets.token_urlsafe(32), time.time() + wish.expires_in
        caller = Caller(
            wish.user, wish.models, wish.tools, wish.approve, wish.trusted, None, minter, wish.data
        )
        grant = tokens.Grant(caller, expires_at, _digest(token + key.key) if key else None)
        await self._store.commit([tokens.saving(_digest(token), grant, wish.expires_in)])
        return {"token": token, "user": wish.user, "expires_at": int(expires_at)}

    async def _holder_of(self, token: str) -> Caller:
        grant = await tokens.load(self._store, _digest(token))
        if grant and grant.expires_at > time.time() and (minter := grant.caller.parent):
            key = self._settings.keys.get(minter.id)
            if key and grant.seal == _digest(token + key.key):  # the key's present rights hold
                approve = grant.caller.approve and key.approve
                parent = self._named[minter.id]
                return replace(grant.caller, approve=approve, quota=key.user_quota, parent=parent)
            if grant.seal is None and (self.is_open if minter == LOCAL else self._authenticate):
                return grant.caller
        raise GatewayError(401, "invalid_api_key", "The token has expired or was revoked.")


def _presented(headers: dict[str, str]) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:"))
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback


@lru_cache(64)
def _is_local(host: str, address: str) -> bool:
    """`address` is that of our end of the connection, which a client cannot forge."""
    name = host if host.endswith("]") else host.rpartition(":")[0] or host
    try:
        ipaddress.ip_address(address)
    except ValueError:  # a Unix socket, or a test client in the same process
        return _is_loopback(name) or name == address
    return _is_loopback(address) and _is_loopback(name)
