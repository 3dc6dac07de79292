"""Broken streams of our own making, read without any socket."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.dialects.chat.reader import ChatReader
from gateway.errors import UpstreamError
from gateway.events import ClientCall, Token
from gateway.streaming.assembler import Assembler, CallIds
from gateway.streaming.shown_calls import Handover, Preview
from gateway.streaming.sse import SseParser
from tests.support.model import DONE, chunk, end, token
from tests.support.servers import shared_files

TOOLS = {"find", "find_all", "ping"}
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


class Ids(CallIds):
    def claim(self, wanted=""):
        return super().claim(
            wanted if wanted not in {"", *self._taken} else f"made{len(self._taken)}"
        )


def read(*pieces, handover=False, limit=1 << 20):
    """The events, and the settled reply or the error."""
    events, ids = [], Ids()

    def emit(*event):
        events.append(event)

    announcer = Handover(emit, TOOLS, ()) if handover else Preview(emit, ids, TOOLS)
    reply = Assembler(emit, announcer.update, ids, TOOLS, 8)
    reader, parser = ChatReader(reply, None), SseParser(limit)
    try:
        for piece in pieces:
            reader.feed(parser.feed(piece))
        reader.feed(parser.close())
        reply.settle()
        announcer.finish(reply.calls)
    except UpstreamError as error:
        return events, str(error)
    return events, [(call.name, call.arguments) for call in reply.calls]


def part(arguments=None, name=None, id=None, index=0):
    entry = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return chunk({"tool_calls": [entry]})


def spelled(*fragments):
    return [part("", "find", "a"), *map(part, fragments)]


Q1, Q2 = '{"q":1}', '{"q":2}'
ONE, TWO, BROKEN = ("find", {"q": 1}), ("find", {"q": 2}), ("find", None)
CASES = {
    "nested object that looks like a snapshot": (
        spelled('{"q":', '{"q":1}}'),
        [("find", {"q": {"q": 1}})],
    ),
    "the same, then resent": (
        spelled('{"q":', '{"q":1}}', '{"q":{"q":1}}'),
        [("find", {"q": {"q": 1}})],
    ),
    "braces and escapes in a string": (
        spelled('{"q":"}\\', '"}\\\\', '"}'),
        [("find", {"q": '}"}\\'})],
    ),
    "closed snapshots": (spelled(Q1, '{"q":1,"r":2}'), [("find", {"q": 1, "r": 2})]),
    "snapshots a character at a time": (spelled(*(Q1[:n] for n in range(1, 8))), [ONE]),
    "placeholder then snapshots": (spelled("{}", '{"q"', Q1), [ONE]),
    "placeholder in pieces": (spelled("{", "}", '{"q"', ":1}"), [ONE]),
    "null placeholder": (spelled("null", Q1), [ONE]),
    "resent with other spacing": (spelled('{"q":', "1}", '{ "q": 1 }'), [ONE]),
    "resent in pieces": (spelled('{"q":', "1}", '{"q":', "1}"), [ONE]),
    "resent before the end": (spelled("{", '"q"', Q1), [ONE]),
    "double encoded in pieces": (spelled('"{\\"q', '\\":1}"'), [ONE]),
    "space around": (spelled(" ", '\n{"q":', "1}", "\n"), [ONE]),
    "only space": (spelled(" "), [("find", {})]),
    "half a character in arguments": (
        spelled('{"q":"\ud83c', '\udf1e"}'),
        [("find", {"q": "🌞"})],
    ),
    "halves of characters in interleaved calls": (
        [
            part('{"q":"\ud83c', "find", "a"),
            part('{"q":"\ud83d', "find", "b", 1),
            part('\udf1e"}'),
            part('\ude00"}', index=1),
        ],
        [("find", {"q": "🌞"}), ("find", {"q": "😀"})],
    ),
    "an array": (spelled("[1]"), [BROKEN]),
    "two objects in two pieces": (spelled(Q1, Q2), [BROKEN]),
    "junk after the object": (spelled(Q1, "}"), [BROKEN]),
    "too deep": (spelled('{"q":' + "[" * 5000 + "]" * 5000 + "}"), [BROKEN]),
    "two calls with no id or index": (
        [part(Q1, "find", index=None), part(Q2, "find", index=None)],
        [ONE, TWO],
    ),
    "two streamed calls with one id and index": (
        [*spelled('{"q"', ":1}"), *spelled('{"q"', ":2}")],
        [ONE, TWO],
    ),
    "a whole call sent twice": ([part(Q1, "find", "a"), part(Q1, "find", "a")], [ONE]),
    "the same call made twice": ([part(Q1, "find", "a"), part(Q1, "find", "b")], [ONE, ONE]),
    "another tool with no id": ([part("", "ping"), part(Q1, "find")], [("ping", {}), ONE]),
    "interleaved by id alone": (
        [
            *(part('{"q":', "find", id) for id in "ab"),
            part("1}", id="a"),
            part("2}", id="b"),
        ],
        [ONE, TWO],
    ),
    "index rises with each piece": ([part('{"q":', "find", "a"), part("1}", index=1)], [ONE]),
    "new id and the name on each piece": (
        [part('{"q":', "find", "a"), part("1}", "find", "b")],
        [ONE],
    ),
    "name grows into another tool": (
        [part("", "find", "a"), part(name="_all"), part(Q1)],
        [("find_all", {"q": 1})],
    ),
    "name in snapshots": ([part("", "fi", "a"), part(Q1, "find")], [ONE]),
    "a value that grows is another value": (spelled(Q1, '{"q":12}'), [BROKEN]),
    "two calls, one value the start of the other": (
        [part('{"q":"a"}', "find"), part('{"q":"ab"}', "find")],
        [("find", {"q": "a"}), ("find", {"q": "ab"})],
    ),
    "resent without its index": (
        [part(Q1, "find", "a"), part(Q2, "find", "b", 1), part(Q1, "find", "a", None)],
        [ONE, TWO],
    ),
    "resent in a closing message": (
        [
            part(Q1, "find", "a", 1),
            chunk(
                choices=[
                    {"message": {"tool_calls": [{"function": {"name": "find", "arguments": Q1}}]}}
                ]
            ),
        ],
        [ONE],
    ),
    "a new id and the name with the first piece": (
        [part("", "find", "a"), part(Q1, "find", "b")],
        [ONE],
    ),
    "index rises from the first piece": ([part("", "find", "a"), part(Q1, index=1)], [ONE]),
    "one index, and each name after its arguments": (
        [part(Q1, id="a"), part(name="find"), part(Q2, id="b"), part(name="find")],
        [ONE, TWO],
    ),
    "null, then snapshots": (spelled("null", '{"q"', Q1), [ONE]),
    "an empty entry": ([*spelled(Q1), part(index=1)], [ONE]),
}


@pytest.mark.parametrize(("stream", "expected"), CASES.values(), ids=CASES)
def test_calls_are_assembled(stream, expected):
    assert read(*stream, DONE)[1] == expected

    events, _ = read(*stream, DONE, handover=True)
    handed = {}
    for kind, id, _, text, _ in events:
        assert kind is ClientCall and id not in list(handed)[:-1]
        handed[id] = handed.get(id, "") + text
    for text, (_, arguments) in zip(handed.values(), expected, strict=True):
        assert arguments is None or json.loads(text) == arguments


def test_a_client_gets_arguments_while_they_are_written():
    events, _ = read(*spelled('{"q":', '"a', 'b"}'), DONE, handover=True)
    assert [event[3] for event in events] == ['{"q":', '"a', 'b"}']


@pytest.mark.parametrize(
    "failure",
    [
        b'event: error\ndata: {"message": "it broke"}\n\n',
        b"event: error\ndata: it broke\n\n",
        b'data: {"error": "it broke"}\n\n',
        b'data: {"object": "error", "message": "it broke"}\n\n',
        b'error: {"message": "it broke"}\n\n',
        b': working\n{"error": {"message": "it broke"}}\n\n',
        b'[{\n  "error": {"message": "it broke"}\n}]',
        b'data: {"choices": [{"delta": {"content": "b"}, "error": {"message": "it broke"}}]}\n\n',
    ],
)
def test_errors_are_read_in_any_shape(failure):
    assert read(token("a"), failure)[1] == "it broke"


def test_words_in_place_of_json_are_skipped_unless_they_tell_of_a_failure():
    assert read(b"data: ping\n\n", token("a"), DONE) == ([(Token, "a")], [])
    assert read(token("a"), b"data: Internal Server Error\n\n", DONE)[1] == "Internal Server Error"


def test_a_damaged_event_is_an_error_rather_than_lost_text():
    assert "cannot be read" in read(b'data: {"choices": [{"delta": {"con\n\n', end())[1]


def test_lone_halves_and_stray_bytes_become_replacement_characters():
    events, _ = read(token("a\udc00b\\ud800"), token("X").replace(b"X", b"\xff"), end())
    assert events == [(Token, "a\ufffdb\\ud800"), (Token, "\ufffd")]


def test_limits_are_named():
    assert "event_bytes" in read(b"data: ", b"x" * 200, limit=100)[1]
    assert "calls_per_round" in read(*(part("", "ping", index=n) for n in range(9)))[1]


def split(body, cuts):
    edges = [0, *sorted(cut % (len(body) + 1) for cut in cuts), len(body)]
    return [body[start:stop] for start, stop in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


@seeded
@given(
    st.sampled_from(list(CASES.values())),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.lists(st.integers(0, 10_000), max_size=80),
)
def test_any_split_gives_the_same_events(case, newline, cuts):
    text = 'data: {"choices":[{"delta":\ndata: {"content":"北京\u2028🌞"}}]}\n\n: hi\n\n'.encode()
    body = b"\xef\xbb\xbf" + (text + b"".join(case[0]) + end()).replace(b"\n", newline)
    events, calls = read(*split(body, cuts))
    assert (events, calls) == read(body)
    assert events[0] == (Token, "北京\u2028🌞") and calls == case[1]


@pytest.mark.parametrize("path", shared_files("quirks/*.sse") + shared_files("streams/chat/*.sse"))
def test_a_recording_reads_the_same_byte_by_byte(path):
    body = path.read_bytes()
    assert read(*(body[at : at + 1] for at in range(len(body)))) == read(body)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('{}[]"\\q: 北'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('q{"'), inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(st.dictionaries(st.text('q{"'), VALUES, max_size=3), st.lists(st.integers(0, 99)))
def test_sound_arguments_are_never_repaired(arguments, cuts):
    text = json.dumps(arguments)
    events, calls = read(*spelled(*split(text, cuts)), DONE, handover=True)
    assert calls == [("find", arguments)]
    assert "".join(event[3] for event in events) == text


def thought(text, **detail):
    details = [{"type": "reasoning.text", "text": text, "index": 0} | detail]
    return {"content": "", "reasoning": text or None, "reasoning_details": details}


def assert_shortcuts_change_nothing(body):
    def outcome(read):
        events = []
        reply = Assembler(lambda *event: events.append(event), lambda call: None, Ids(), TOOLS, 99)
        reader = ChatReader(reply, None)
        with suppress(UpstreamError, ValueError):
            for data in SseParser(1 << 24).feed(body):
                if data.startswith(b"{"):
                    read(reader, data)
        reply.settle()
        return events, reply.refusal, [call.text for call in reply.calls], reader.native()

    result = outcome(ChatReader.read)
    assert result == outcome(ChatReader._read_any)
    return result


def test_reasoning_details_are_kept_whatever_comes_with_them():
    first = {"index": 0, "id": "a", "function": {"name": "find", "arguments": '{"q":'}}
    rest = {"index": 0, "function": {"arguments": "1}"}}
    deltas = [
        *map(thought, "abc"),
        thought("", signature="s1") | {"content": "So"},
        {"content": ",", "refusal": "", "reasoning_details": []},
        {"tool_calls": [first]},
        thought("", signature="s2") | {"tool_calls": [rest]},
    ]
    *_, [entry] = assert_shortcuts_change_nothing(b"".join(map(chunk, deltas)))
    assert (entry["content"], entry["reasoning"]) == ("So,", "abc")
    assert entry["reasoning_details"] == thought("abc", signature="s1s2")["reasoning_details"]


def test_reasoning_under_both_names_goes_back_as_reasoning_content():
    body = chunk({"reasoning": "a"}) + chunk({"reasoning_content": "b"})
    assert assert_shortcuts_change_nothing(body)[-1][0]["reasoning_content"] == "ab"


@pytest.mark.parametrize("path", shared_files("quirks/*.sse") + shared_files("streams/chat/*.sse"))
def test_a_recording_reads_the_same_without_the_shortcuts(path):
    assert_shortcuts_change_nothing(path.read_bytes())
