"""Plays a labelled upstream reply through a running gateway, and checks what comes out."""

import json

from gateway.tools.base import Tool
from tests.support.model import Reply
from tests.support.servers import only

CUT_SHORT = ("length", "max_tokens", "incomplete")


class Recording:
    def __init__(self, path):
        self.body = path.read_bytes()
        self.expected = json.loads(path.with_suffix(".expected.json").read_bytes())
        self.calls = self.expected["tool_calls"]
        self.invalid = self.expected["invalid_calls"]
        self.names = sorted({call["name"] for call in self.calls + self.invalid})
        self.is_cut = (
            self.expected.get("finish") in CUT_SHORT or b'"finish_reason":"length"' in self.body
        )

    def reply(self):
        match self.expected.get("serve"):
            case "json":
                return Reply(self.body, headers={"content-type": "application/json"})
            case "bytewise":
                return Reply(*(self.body[at : at + 2] for at in range(0, len(self.body), 2)))
        return Reply(self.body)

    def tools(self, ran, read_only=False):
        """Tools that take anything, and note their arguments in `ran`."""

        def named(name):
            async def run(arguments, ctx):
                ran.append((name, arguments))
                return "ok"

            schema = {"type": "object"}
            return Tool(name=name, description="", parameters=schema, run=run, read_only=read_only)

        return [named(name) for name in self.names or ["ping"]]

    def check_events(self, events, ran):
        """The upstream's next reply, if it was asked for one, must have been empty."""
        expected, done = self.expected, events[-1]
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        assert only(events, "done") == [done]
        text, reasoning = expected["text"], expected["reasoning"]
        if text.startswith("<think>"):  # the labels keep the tags in the text
            thought, _, text = text.removeprefix("<think>").partition("</think>")
            text, reasoning = text.lstrip(), thought.lstrip()
        assert "".join(e["text"] for e in only(events, "token")) == done["text"] == text
        assert "".join(e["text"] for e in only(events, "reasoning")) == reasoning
        if usage := expected.get("usage"):
            assert done["usage"]["completion_tokens"] == usage["output"]
        if expected["error"]:
            assert done["reason"] == "error" and not ran
            assert expected["error"] is True or expected["error"] in done["error"]["message"]
            return
        assert done["reason"] == ("length" if self.is_cut else "stop")
        starts = only(events, "tool_start")
        self.check_calls([(e["call"], e["name"], e["arguments"]) for e in starts], not self.is_cut)
        assert sorted(ran, key=str) == sorted(
            ((e["name"], e["arguments"]) for e in starts), key=str
        )
        started = {event["call"] for event in starts}
        refused = [e for e in only(events, "tool_result") if e["call"] not in started]
        assert [(e["name"], e["is_error"]) for e in refused] == [
            (call["name"], True) for call in self.invalid
        ]
        for event in starts:
            shown = (
                e["arguments"] for e in only(events, "tool_delta") if e["call"] == event["call"]
            )
            assert json.loads("".join(shown)) == event["arguments"]

    def check_calls(self, found, expect_any=True):
        wanted = self.calls if expect_any else []
        assert [call[1:] for call in found] == [(c["name"], c["arguments"]) for c in wanted]
        ids = [call[0] for call in found]
        assert all(ids) and len(set(ids)) == len(ids)
        assert all(call["id"] in (None, id) for call, id in zip(wanted, ids, strict=True))
