"""One API as a source of tools."""

import asyncio
import logging
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from gateway.config.tool_settings import OpenApiSettings
from gateway.errors import ConfigError
from gateway.tools.base import Tool, ToolError
from gateway.tools.endpoint import BLANK, Endpoint
from gateway.tools.listed import ListedSource
from gateway.tools.names import Names
from gateway.tools.openapi.document import parse, server_url
from gateway.tools.openapi.operation import Operation, operations
from gateway.tools.web import Web

logger = logging.getLogger(__name__)

_PATIENCE, _FIRST_PAUSE, _LONGEST_PAUSE = 20.0, 0.25, 30.0
_START_TIMEOUT = 5.0
_MAX_BYTES = 64 * 2**20


class OpenApiSource(ListedSource):
    """A file is read at once. A URL is tried until it answers: its app may start after us."""

    def __init__(
        self,
        name: str,
        settings: OpenApiSettings,
        max_chars: int,
        names: Names,
        after: ListedSource | None,
    ) -> None:
        super().__init__("tools.openapi", name, settings.allow, names, after)
        self._settings, self._max_chars, self._web = settings, max_chars, Web()
        self._operations: list[Operation] = []
        self._paths: dict[str, list[str]] = {}
        """Of all its operations, by method."""
        self._base = urlsplit("")
        self._fetching: asyncio.Task[None] | None = None
        self._problem = "it has not answered yet" if settings.is_remote else None
        if not settings.is_remote:
            try:
                self._read(Path(settings.spec).read_bytes())
            except (OSError, ValueError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                raise ConfigError(f"{self.name}.spec: {settings.spec}: {cause}") from error

    @property
    def problem(self) -> str | None:
        return self._problem

    async def _open(self) -> None:
        if self._problem:
            tried = asyncio.Event()
            self._fetching = asyncio.create_task(self._keep_fetching(tried))
            with suppress(TimeoutError):
                await asyncio.wait_for(tried.wait(), _START_TIMEOUT)

    async def _close(self) -> None:
        if self._fetching:
            self._fetching.cancel()
            await asyncio.wait([self._fetching])
            self._fetching = None
        await self._web.close()

    async def _keep_fetching(self, tried: asyncio.Event) -> None:
        pause = _FIRST_PAUSE
        while self._problem:
            try:
                await asyncio.to_thread(self._read, await self._fetch())
            except (ToolError, ValueError, TimeoutError) as error:
                problem = f"{str(error).rstrip('.') or 'it timed out'}; check its `spec`"
                if problem != self._problem:
                    logger.warning("%s has no tools and will be retried: %s", self.name, problem)
                self._problem = problem
                tried.set()
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
            else:
                self._problem = None
                self._relist()
                tried.set()

    async def _fetch(self) -> bytes:
        """The API's credentials go only to the API, and the file may be kept elsewhere."""
        spec, base_url = self._settings.spec, self._settings.base_url
        headers = self._settings.headers if _origin(base_url or spec) == _origin(spec) else {}
        async with asyncio.timeout(_PATIENCE):
            reply = await self._web.fetch("it", "GET", spec, headers=headers, max_bytes=_MAX_BYTES)
        if reply.status != 200:
            raise ValueError(f"it answered {reply.status}")
        return reply.text.encode()

    def _read(self, data: bytes) -> None:
        document, settings = parse(data), self._settings
        self._base = urlsplit(settings.base_url or server_url(document, settings.spec))
        fixed = {("header", name.lower()) for name in settings.headers}
        fixed |= {("query", name) for name in parse_qs(self._base.query, keep_blank_values=True)}
        usable, skipped, paths = [], [], dict[str, list[str]]()
        for operation in operations(document):
            paths.setdefault(operation.method, []).append(operation.path)
            if self._allows(operation.id):
                try:
                    operation.read(document, fixed)
                    usable.append(operation)
                except (ValueError, TypeError, RecursionError) as error:
                    skipped.append(f"{operation.id}: {error}")
        self._operations, self.skipped, self._paths = usable, skipped, paths

    def _offered(self) -> list[Tool]:
        names = self._named(operation.id for operation in self._operations)
        return [self._tool(names[operation.id], operation) for operation in self._operations]

    def _tool(self, name: str, operation: Operation) -> Tool:
        settings, base = self._settings, self._base
        endpoint = Endpoint(
            web=self._web,
            max_chars=self._max_chars,
            method=operation.method,
            url=base._replace(path=base.path.rstrip("/") + operation.path).geturl(),
            headers=settings.headers,
            parameters=operation.parameters,
            body_type=operation.body_type,
            needs_body=operation.needs_body,
            form_styles=operation.form_styles,
            is_elsewhere=partial(self._is_elsewhere, operation),
        )
        reads = operation.method == "GET"
        return Tool(
            name=name,
            description=operation.description,
            parameters=operation.schema,
            run=endpoint.call,
            read_only=reads,
            approval=settings.approval == "always" or (settings.approval == "writes" and not reads),
            timeout=settings.timeout,
        )

    def _is_elsewhere(self, own: Operation, path: str) -> bool:
        """`/users/all` is not `/users/{name}`'s, but one that fits all of `own` takes nothing."""
        path = path.removeprefix(unquote(self._base.path).rstrip("/"))
        others = self._paths[own.method]
        return any(_fits(other, path) and not _fits(other, own.path) for other in others)


def _fits(template: str, path: str) -> bool:
    """Many servers mind neither a last slash nor case."""
    template, path = template.rstrip("/"), path.rstrip("/")
    if template.count("/") != path.count("/"):
        return False
    return bool(re.fullmatch("[^/]+".join(map(re.escape, BLANK.split(template)[::2])), path, re.I))


def _origin(url: str) -> tuple[str, str]:
    return urlsplit(url)[:2]
