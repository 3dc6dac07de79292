"""A run as the chunks of one assistant message, whose id is the run's."""

from functools import partial

from gateway.dialects.front_end.writer import FrontEndWriter, ShownCall
from gateway.events import Done
from gateway.messages import Json
from gateway.streaming import jsontext

_FINISH_REASONS = {"content_filter": "content-filter", "max_rounds": "length"}


class UiMessageWriter(FrontEndWriter):
    headers = {"x-vercel-ai-ui-message-stream": "v1"}

    def __init__(self, message_id: str | None = None) -> None:
        super().__init__()
        self._message_id = message_id

    def begin(self) -> None:
        self.send("start", messageId=self._message_id or self.run)

    def begin_step(self) -> None:
        if self.step:
            self.send("finish-step")
        self.send("start-step")

    def begin_block(self, id: str, is_reasoning: bool) -> Json:
        kind = "reasoning" if is_reasoning else "text"
        self.send(f"{kind}-start", id=id)
        return {"type": f"{kind}-delta", "id": id}

    def end_block(self, id: str, is_reasoning: bool) -> None:
        self.send("reasoning-end" if is_reasoning else "text-end", id=id)

    def begin_call(self, call: ShownCall) -> None:
        self.send("tool-input-start", toolCallId=call.id, toolName=call.name)

    def add_arguments(self, call: ShownCall, fragment: str) -> None:
        self.send("tool-input-delta", toolCallId=call.id, inputTextDelta=fragment)

    def complete_call(self, call: ShownCall, for_user: bool) -> None:
        # The client neither runs nor waits for a call that is marked as the provider's.
        if call.arguments is not None:
            self.send(
                "tool-input-available",
                toolCallId=call.id,
                toolName=call.name,
                input=call.arguments,
                providerExecuted=None if for_user else True,
            )

    def ask(self, call: ShownCall) -> None:
        self.send("tool-approval-request", approvalId=call.id, toolCallId=call.id)

    def show_verdict(self, call: ShownCall, approved: bool, reason: str | None) -> None:
        verdict = {"approved": approved, "reason": reason, "providerExecuted": True}
        self.send("tool-approval-response", approvalId=call.id, **verdict)

    def show_beside(self, call: ShownCall, kind: str, news: Json) -> None:
        self.send(f"data-tool-{kind}", id=call.id, data=call.label | news)

    def show_result(self, call: ShownCall, content: str, is_error: bool) -> None:
        send = partial(self.send, toolCallId=call.id, providerExecuted=True)
        if call.needs_verdict:  # the SDK takes no other ending for one that was never approved
            self.send("tool-output-denied", toolCallId=call.id)
        elif call.arguments is None:
            written = _value_of("".join(call.fragments))
            send("tool-input-error", toolName=call.name, input=written, errorText=content)
        elif is_error:
            send("tool-output-error", errorText=content)
        else:
            send("tool-output-available", output=_value_of(content))

    def show_steering(self, id: str, text: str) -> None:
        self.send("data-steered", id=id, data={"text": text})

    def pause(self, waiting: list[ShownCall]) -> None:
        self._finish("finish", finishReason="tool-calls")

    def end(self, done: Done) -> None:
        if done.error:
            self._finish("error", errorText=done.error.message)
        elif done.reason == "cancelled":
            self._finish("abort", reason="The run was cancelled.")
        else:
            self._finish("finish", finishReason=_FINISH_REASONS.get(done.reason, done.reason))

    def _finish(self, kind: str, **fields: object) -> None:
        if self.step:
            self.send("finish-step")
        self.send(kind, **fields)
        self.frames.append(b"data: [DONE]\n\n")


def _value_of(content: str) -> object:
    """A tool's JSON, so that a component can use its fields. The SDK refuses two keys."""
    if not content.startswith(("{", "[")) or '"__proto__"' in content or '"prototype"' in content:
        return content
    return content if (value := jsontext.value_in(content)) is None else value
