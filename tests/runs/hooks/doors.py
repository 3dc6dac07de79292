"""One question through any door, streamed or not."""

import json
from typing import NamedTuple

from tests.support.servers import frames_of, until

ASKED = [{"role": "user", "content": "hi"}]
_BODIES = {
    "/v1/runs": {"message": "hi"},
    "/chat": {"message": "hi"},
    "/v1/chat/completions": {"model": "mock", "messages": ASKED},
    "/v1/messages": {"model": "mock", "messages": ASKED, "max_tokens": 99, "system": "Be brief."},
    "/v1/responses": {"model": "mock", "input": "hi"},
    "/v1/ag-ui": {"threadId": "t", "runId": "r", "messages": [{"id": "1"} | ASKED[0]]},
    "/v1/ai-sdk": {"id": "t", "messages": [{"role": "user", "parts": [{"type": "text"}]}]},
}
DROP_IN = {
    "/v1/chat/completions": "chat",
    "/v1/messages": "anthropic",
    "/v1/responses": "responses",
}


class Door(NamedTuple):
    path: str
    stream: bool = False

    def __str__(self):
        return self.path + " streamed" * self.stream

    @property
    def upstream(self):
        """In the door's own dialect, where frames would otherwise be passed on unread."""
        return {"dialect": DROP_IN.get(self.path, "chat")}

    async def ask(self, gateway):
        """All that the client is sent, as text."""
        if self.path == "python":
            return repr([event async for event in gateway.app.run("hi")])
        if self.path == "/v1/ws":
            async with gateway.socket() as socket:
                await socket.send(json.dumps({"type": "start", "message": "hi"}))
                return json.dumps(await until(frames_of(socket), "done"), ensure_ascii=False)
        body = _BODIES[self.path] | ({"stream": True} if self.stream else {})
        return (await gateway.http.post(self.path, json=body)).text


DOORS = [*map(Door, [*_BODIES, "/v1/ws", "python"]), *(Door(path, True) for path in DROP_IN)]
