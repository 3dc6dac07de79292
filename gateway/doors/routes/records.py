"""The routes that list, show and erase what is stored."""

import msgspec
from starlette.responses import Response

from gateway.callers import Caller
from gateway.dialects.responses import DOOR
from gateway.dialects.responses.door import rebuilt
from gateway.dialects.responses.items import run_of
from gateway.doors.delivery import json_response
from gateway.doors.endpoint import JSON, Operation, Visit
from gateway.doors.routes.base import Routes
from gateway.errors import BadRequest, NotFound
from gateway.messages import Message
from gateway.runs.erasure import Eraser
from gateway.store import conversations, responses, run_lists
from gateway.store.conversations import Conversation, ConversationSummary, StoredConversation
from gateway.store.lists import Page, Paging

_USER = ["user"]


def _list(route: str, summary: str, page: object) -> Operation:
    return Operation(route, summary, gives={JSON: page}, query=["limit", "after", *_USER])


class RecordRoutes(Routes):
    @property
    def _erase(self) -> Eraser:
        return Eraser(self._services, self._runs)

    @_list("GET /v1/approvals", "Approvals that the caller may decide", Page[run_lists.Approval])
    async def _approvals(self, visit: Visit) -> Response:
        return json_response(await run_lists.approvals(self._store, _whose(visit), _paging(visit)))

    @_list("GET /v1/runs", "Recent runs", Page[run_lists.RunSummary])
    async def _recent_runs(self, visit: Visit) -> Response:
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

    @Operation("GET /v1/responses/{id}", "A stored response", error=DOOR.error)
    async def _response(self, visit: Visit) -> Response:
        if visit.request.query_params.get("stream", "false").lower() != "false":
            raise BadRequest("A stored response cannot be streamed again.", "stream")
        run = run_of(visit.id)
        body = await responses.body(self._store, visit.caller.account, run)
        return json_response(body or rebuilt(run, await self._stored_answer(visit)))

    @Operation("DELETE /v1/responses/{id}", "Erase a stored response", error=DOOR.error)
    async def _delete_response(self, visit: Visit) -> Response:
        await self._stored_answer(visit)
        await self._erase.run(visit.caller, run_of(visit.id))
        return json_response({"id": visit.id, "object": "response", "deleted": True})

    async def _stored_answer(self, visit: Visit) -> list[Message]:
        found = await responses.load(self._store, visit.caller.account, [run_of(visit.id)])
        if not found:
            raise NotFound("response", visit.id)
        return found.popitem()[1].answer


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
