"""The routes that list, show and erase what is stored."""

import msgspec
from starlette.responses import Response

from gateway.callers import Caller
from gateway.doors.auth import Gate
from gateway.doors.delivery import json_response
from gateway.doors.endpoint import JSON, Operation, Visit
from gateway.errors import BadRequest
from gateway.runs.erasure import Eraser
from gateway.runs.manager import Runs
from gateway.runs.services import Services
from gateway.store import conversations, run_lists
from gateway.store.conversations import Conversation, ConversationSummary, StoredConversation
from gateway.store.lists import Page, Paging

_USER = ["user"]


def _list(route: str, summary: str, page: object) -> Operation:
    return Operation(route, summary, gives={JSON: page}, query=["limit", "after", *_USER])


class RecordDoors:
    def __init__(self, services: Services, runs: Runs, gate: Gate) -> None:
        self._store = services.store
        self._erase = Eraser(services, runs)

    @_list("GET /v1/approvals", "Approvals that the caller may decide", Page[run_lists.Approval])
    async def _approvals(self, visit: Visit) -> Response:
        return json_response(await run_lists.approvals(self._store, _whose(visit), _paging(visit)))

    @_list("GET /v1/runs", "Recent runs", Page[run_lists.RunSummary])
    async def _runs(self, visit: Visit) -> Response:
        return json_response(await run_lists.runs(self._store, _whose(visit), _paging(visit)))

    @_list("GET /v1/conversations", "Conversations", Page[ConversationSummary])
    async def _conversations(self, visit: Visit) -> Response:
        account = _whose(visit).account
        return json_response(await conversations.summaries(self._store, account, _paging(visit)))

    @Operation(
        "GET /v1/conversations/{id:path}", "A conversation", gives={JSON: Conversation}, query=_USER
    )
    async def _conversation(self, visit: Visit) -> Response:
        stored = StoredConversation(_whose(visit).account, visit.id)
        return json_response(await stored.describe(self._store))

    @Operation(
        "DELETE /v1/conversations/{id:path}", "Erase one, with its runs", gives={}, query=_USER
    )
    async def _delete_conversation(self, visit: Visit) -> Response:
        await self._erase.conversation(_whose(visit), visit.id)
        return Response(status_code=204)

    @Operation("DELETE /v1/runs/{id}", "Cancel a run and erase it", gives={}, query=_USER)
    async def _delete_run(self, visit: Visit) -> Response:
        await self._erase.run(_whose(visit), visit.id)
        return Response(status_code=204)

    @Operation("DELETE /v1/users/{id:path}", "Erase all that is stored for an end user", gives={})
    async def _delete_user(self, visit: Visit) -> Response:
        await self._erase.user(visit.caller, visit.id)
        return Response(status_code=204)


def _whose(visit: Visit) -> Caller:
    """With `?user=`, a key reaches what is stored for one of its end users."""
    user = visit.request.query_params.get("user")
    if user == "":
        raise BadRequest("`user` is empty.", "user")
    return Caller(user, parent=visit.caller) if user else visit.caller


def _paging(visit: Visit) -> Paging:
    try:
        return msgspec.convert(dict(visit.request.query_params), Paging, strict=False)
    except msgspec.ValidationError:
        raise BadRequest("`limit` must be a number from 1 to 1000.", "limit") from None
