"""A run as AG-UI events. Each round is one assistant message, and an approval is an interrupt."""

from msgspec.json import encode

from gateway.dialects.front_end.writer import FrontEndWriter, ShownCall
from gateway.events import Done
from gateway.messages import Json
from gateway.streaming import jsontext

_VERDICT = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "reason": {"type": "string"},
        "editedArgs": {"type": "object"},
    },
    "required": ["approved"],
}
_USAGE = {
    "inputTokens": "prompt_tokens",
    "outputTokens": "completion_tokens",
    "totalTokens": "total_tokens",
}


class AgUiWriter(FrontEndWriter):
    def __init__(self, thread: str, client_run: str) -> None:
        super().__init__()
        self._ids = {"threadId": thread, "runId": client_run}
        self._active: set[str] = set()
        """Calls that this response has started and not ended. The client lets no other end."""

    def begin(self) -> None:
        self._active.clear()
        self.send("RUN_STARTED", **self._ids)

    def begin_block(self, id: str, is_reasoning: bool) -> Json:
        if is_reasoning:
            self.send("REASONING_START", messageId=id)
            self.send("REASONING_MESSAGE_START", messageId=id, role="reasoning")
            return {"type": "REASONING_MESSAGE_CONTENT", "messageId": id}
        self.send("TEXT_MESSAGE_START", messageId=self.step, role="assistant")
        return {"type": "TEXT_MESSAGE_CONTENT", "messageId": self.step}

    def end_block(self, id: str, is_reasoning: bool) -> None:
        if is_reasoning:
            self.send("REASONING_MESSAGE_END", messageId=id)
            self.send("REASONING_END", messageId=id)
        else:
            self.send("TEXT_MESSAGE_END", messageId=self.step)

    def begin_call(self, call: ShownCall) -> None:
        self._active.add(call.id)
        self.send(
            "TOOL_CALL_START", toolCallId=call.id, toolCallName=call.name, parentMessageId=self.step
        )

    def add_arguments(self, call: ShownCall, fragment: str) -> None:
        if fragment:
            self.send("TOOL_CALL_ARGS", toolCallId=call.id, delta=fragment)

    def complete_call(self, call: ShownCall, for_user: bool) -> None:
        shown = jsontext.value_in("".join(call.fragments))
        is_active = call.id in self._active
        if call.arguments is not None and (shown != call.arguments or not is_active):
            if any(call.fragments) or not is_active:  # starting again replaces its arguments
                self._end_call(call)
                self.begin_call(call)
            self.add_arguments(call, encode(call.arguments).decode())
        self._end_call(call)

    def _end_call(self, call: ShownCall) -> None:
        if call.id in self._active:
            self._active.remove(call.id)
            self.send("TOOL_CALL_END", toolCallId=call.id)

    def show_beside(self, call: ShownCall, kind: str, news: Json) -> None:
        id, content = f"{call.id}:{kind}", call.label | news
        self.send("ACTIVITY_SNAPSHOT", messageId=id, activityType=f"tool_{kind}", content=content)

    def show_result(self, call: ShownCall, content: str, is_error: bool) -> None:
        self.send(
            "TOOL_CALL_RESULT",
            messageId=f"{call.id}:result",
            toolCallId=call.id,
            role="tool",
            content=content,
            metadata={"isError": True} if is_error else None,
        )

    def show_steering(self, id: str, text: str) -> None:
        self.send("TEXT_MESSAGE_START", messageId=id, role="user")
        self.send("TEXT_MESSAGE_CONTENT", messageId=id, delta=text)
        self.send("TEXT_MESSAGE_END", messageId=id)

    def pause(self, waiting: list[ShownCall]) -> None:
        interrupts = [
            {
                "id": call.id,
                "reason": "tool_call",
                "message": f"Allow {call.name}?",
                "toolCallId": call.id,
                "responseSchema": _VERDICT,
            }
            for call in waiting
            if call.awaits == "approval"
        ]
        outcome: Json = {"type": "interrupt", "interrupts": interrupts}
        if not interrupts:
            outcome = {"type": "success", "pendingToolCallIds": [call.id for call in waiting]}
        self.send("RUN_FINISHED", **self._ids, outcome=outcome)

    def end(self, done: Done) -> None:
        if done.error:
            self.send("RUN_ERROR", message=done.error.message, code=done.error.code)
            return
        usage = done.usage
        self.send(
            "RUN_FINISHED",
            **self._ids,
            outcome={"type": "cancelled" if done.reason == "cancelled" else "success"},
            usage=[{theirs: usage[ours] for theirs, ours in _USAGE.items()}] if usage else None,
            metadata={"finishReason": done.reason},
        )
