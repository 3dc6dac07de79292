"""The SSE frames of an answer in each upstream dialect, at the size that hosted APIs send."""

from typing import Any

from msgspec.json import encode


def chunk(**fields: Any) -> bytes:
    envelope = {
        "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
        "object": "chat.completion.chunk",
        "created": 1700000000,
        "model": "bench",
    }
    return b"data: %b\n\n" % encode(envelope | fields)


def delta(finish: str | None = None, **fields: Any) -> bytes:
    return chunk(choices=[{"index": 0, "delta": fields, "finish_reason": finish}])


def event(kind: str, **fields: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind} | fields))


class Chat:
    def opening(self) -> bytes:
        return delta(role="assistant", content="")

    def token(self, text: str, number: int) -> bytes:
        return delta(content=text)

    def call(self, index: int, name: str) -> bytes:
        function = {"name": name, "arguments": ""}
        call = {"index": index, "id": f"call_{index}", "type": "function", "function": function}
        return delta(tool_calls=[call])

    def arguments(self, index: int, text: str) -> bytes:
        return delta(tool_calls=[{"index": index, "function": {"arguments": text}}])

    def closing(self, tokens: list[str]) -> bytes:
        count = len(tokens)
        usage = {"prompt_tokens": 9, "completion_tokens": count, "total_tokens": 9 + count}
        finish = delta("stop" if tokens else "tool_calls")
        return finish + chunk(choices=[], usage=usage) + b"data: [DONE]\n\n"


class Anthropic:
    def opening(self) -> bytes:
        message = {"id": "msg_0123456789", "type": "message", "role": "assistant", "model": "bench"}
        message |= {"content": [], "usage": {"input_tokens": 9, "output_tokens": 1}}
        return event("message_start", message=message) + event(
            "content_block_start", index=0, content_block={"type": "text", "text": ""}
        )

    def token(self, text: str, number: int) -> bytes:
        return event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})

    def closing(self, tokens: list[str]) -> bytes:
        stop = {"stop_reason": "end_turn", "stop_sequence": None}
        return (
            event("content_block_stop", index=0)
            + event("message_delta", delta=stop, usage={"output_tokens": len(tokens)})
            + event("message_stop")
        )


class Responses:
    def opening(self) -> bytes:
        item = self._item("in_progress", [])
        return (
            event("response.created", sequence_number=0, response=self._response("in_progress"))
            + event("response.output_item.added", sequence_number=1, output_index=0, item=item)
            + self._of_part("response.content_part.added", 2, part=self._part(""))
        )

    def token(self, text: str, number: int) -> bytes:
        return self._of_part("response.output_text.delta", 3 + number, delta=text, logprobs=[])

    def closing(self, tokens: list[str]) -> bytes:
        text, count = "".join(tokens), len(tokens)
        item = self._item("completed", [self._part(text)])
        usage = {"input_tokens": 9, "output_tokens": count, "total_tokens": 9 + count}
        response = self._response("completed") | {"output": [item], "usage": usage}
        return (
            self._of_part("response.output_text.done", count + 3, text=text, logprobs=[])
            + self._of_part("response.content_part.done", count + 4, part=self._part(text))
            + event(
                "response.output_item.done", sequence_number=count + 5, output_index=0, item=item
            )
            + event("response.completed", sequence_number=count + 6, response=response)
        )

    def _response(self, status: str) -> dict[str, Any]:
        names = {"id": "resp_0123456789", "object": "response", "model": "bench"}
        return names | {"created_at": 1700000000, "status": status, "output": []}

    def _item(self, status: str, content: list[Any]) -> dict[str, Any]:
        names = {"id": "msg_0123456789", "type": "message", "role": "assistant"}
        return names | {"status": status, "content": content}

    def _part(self, text: str) -> dict[str, Any]:
        return {"type": "output_text", "text": text, "annotations": []}

    def _of_part(self, kind: str, number: int, **fields: Any) -> bytes:
        place = {"item_id": "msg_0123456789", "output_index": 0, "content_index": 0}
        return event(kind, sequence_number=number, **place, **fields)


Dialect = Chat | Anthropic | Responses
DIALECTS: dict[bytes, Dialect] = {
    b"/v1/chat/completions": Chat(),
    b"/v1/messages": Anthropic(),
    b"/v1/responses": Responses(),
}
