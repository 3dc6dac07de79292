"""One scripted reply in any of the three upstream dialects, and what an upstream was asked."""

import json
from dataclasses import dataclass

from tests.support.model import DONE, Reply, call, chunk, fragment, json_reply, token

DIALECTS = ("chat", "anthropic", "responses")
PATHS = {"chat": "/v1/chat/completions", "anthropic": "/v1/messages", "responses": "/v1/responses"}
HI = [{"role": "user", "content": "hi"}]
LEAST = {"chat": {"messages": HI}, "anthropic": {"messages": HI}, "responses": {"input": HI}}


@dataclass
class Thought:
    text: str
    signature: str = "sealed"


@dataclass
class Use:
    name: str
    arguments: dict
    id: str = "call_1"

    @property
    def text(self):
        return json.dumps(self.arguments)


def answer(dialect, *sections, error=None, cut=False, before_end=()):
    """Sections are text, a `Thought` or a `Use`. The reply is streamed if the request asks.

    It counts 10 tokens in, of which 4 were cached, and 5 out. `error` ends a stream in place of
    its last events, and `before_end` are further steps to take before those.
    """

    def reply(received):
        body, ending, whole = _BUILDERS[dialect](sections, cut)
        failure = {"type": "error", "error": {"type": "overloaded_error", "message": error}}
        if received.body.get("stream"):
            return Reply(*body, *before_end, *([sse(failure)] if error else ending))
        return json_reply(failure, 503) if error else json_reply(whole)

    return reply


def sse(*events):
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(sections, cut):
    body, message = [], {"role": "assistant", "content": ""}
    for section in sections:
        if isinstance(section, str):
            body += map(token, _halves(section))
            message["content"] += section
        elif isinstance(section, Thought):
            body += [chunk({"reasoning_content": half}) for half in _halves(section.text)]
            message["reasoning_content"] = section.text
        else:
            made, (first, rest) = message.setdefault("tool_calls", []), _halves(section.text)
            body += [call(section.name, first, len(made), section.id), fragment(rest, len(made))]
            function = {"name": section.name, "arguments": section.text}
            made.append({"id": section.id, "type": "function", "function": function})
    finish = "length" if cut else "tool_calls" if "tool_calls" in message else "stop"
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    usage["prompt_tokens_details"] = {"cached_tokens": 4}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = {"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice], "usage": usage}
    return body, [chunk(finish=finish), chunk(choices=[], usage=usage), DONE], whole


def block_events(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def _anthropic(sections, cut):
    usage = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock"}
    events = [{"type": "message_start", "message": message | {"content": [], "usage": usage}}]
    content = []
    for index, section in enumerate(sections):
        if isinstance(section, str):
            start, final = {"type": "text", "text": ""}, {"text": section}
            deltas = [{"type": "text_delta", "text": half} for half in _halves(section)]
        elif isinstance(section, Thought):
            start = {"type": "thinking", "thinking": "", "signature": ""}
            final = {"thinking": section.text, "signature": section.signature}
            deltas = [{"type": "thinking_delta", "thinking": h} for h in _halves(section.text)]
            deltas.append({"type": "signature_delta", "signature": section.signature})
        else:
            start = {"type": "tool_use", "id": section.id, "name": section.name, "input": {}}
            final = {"input": section.arguments}
            deltas = [
                {"type": "input_json_delta", "partial_json": h} for h in _halves(section.text)
            ]
        events += block_events(index, start, *deltas)
        content.append(start | final)
    uses = any(isinstance(section, Use) for section in sections)
    stop = {"stop_reason": "max_tokens" if cut else "tool_use" if uses else "end_turn"}
    last = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}}
    whole = message | stop | {"content": content, "usage": usage | {"output_tokens": 5}}
    return [*map(sse, events)], [sse(last), sse({"type": "message_stop"})], whole


def _responses(sections, cut):
    response = {"id": "resp_up", "object": "response", "model": "mock", "output": []}
    events = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
    output = []
    for index, section in enumerate(sections):
        if isinstance(section, str):
            text, kind, place = section, "output_text", {"content_index": 0, "logprobs": []}
            start = {"type": "message", "id": f"msg_{index}", "role": "assistant", "content": []}
            final = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
        elif isinstance(section, Thought):
            text, kind, place = section.text, "reasoning_summary_text", {"summary_index": 0}
            start = {"type": "reasoning", "id": f"rs_{index}", "summary": []}
            final = {"summary": [{"type": "summary_text", "text": text}]}
            final["encrypted_content"] = section.signature
        else:
            text, kind, place = section.text, "function_call_arguments", {}
            start = {"type": "function_call", "id": f"fc_{section.id}", "call_id": section.id}
            start, final = start | {"name": section.name, "arguments": ""}, {"arguments": text}
        place |= {"item_id": start["id"], "output_index": index}
        output.append(start | final | {"status": "completed"})
        events += [
            {"type": "response.output_item.added", "output_index": index, "item": start},
            *({"type": f"response.{kind}.delta", "delta": half} | place for half in _halves(text)),
            {"type": "response.output_item.done", "output_index": index, "item": output[-1]},
        ]
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    usage["input_tokens_details"] = {"cached_tokens": 4}
    status = "incomplete" if cut else "completed"
    whole = response | {"status": status, "output": output, "usage": usage}
    return [*map(sse, events)], [sse({"type": f"response.{status}", "response": whole})], whole


_BUILDERS = {"chat": _chat, "anthropic": _anthropic, "responses": _responses}


def history(received):
    """The request's history, whatever its dialect: (role, text), ("call", name, arguments) and
    ("result", name, text). Fails unless each call is answered before anyone speaks again.
    """
    told, waiting = [], {}
    for kind, *fields in _entries(received.body):
        if kind == "call":
            id, name, arguments = fields
            waiting[id] = name
            told.append((kind, name, arguments))
        elif kind == "result":
            told.append((kind, waiting.pop(fields[0]), fields[1]))
        elif fields[0]:
            assert not waiting or (kind == "assistant" and told[-1][0] != "result")
            told.append((kind, fields[0]))
    assert not waiting
    return told


def _entries(body):
    yield "system", _text(body.get("system") or body.get("instructions"))
    for entry in body.get("messages") or body["input"]:
        content = entry.get("content")
        blocks = content if isinstance(content, list) else []
        if entry.get("type") == "function_call":
            yield "call", entry["call_id"], entry["name"], json.loads(entry["arguments"])
        elif entry.get("type") == "function_call_output":
            yield "result", entry["call_id"], _text(entry["output"])
        elif entry.get("role") == "tool":
            yield "result", entry["tool_call_id"], _text(content)
        elif "role" in entry:
            for block in blocks:
                if block["type"] == "tool_result":
                    yield "result", block["tool_use_id"], _text(block["content"])
            yield entry["role"], _text(content)
            for block in blocks:
                if block["type"] == "tool_use":
                    yield "call", block["id"], block["name"], block["input"]
            for made in entry.get("tool_calls", ()):
                function = made["function"]
                yield "call", made["id"], function["name"], json.loads(function["arguments"])


def _text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""
