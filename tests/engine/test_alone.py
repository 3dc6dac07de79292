"""The engine needs no store, door or socket: two plain functions and a list will do."""

from contextlib import nullcontext

from gateway import Caller, tool
from gateway.commands import RunRequest
from gateway.config.redaction import Redactor
from gateway.config.settings import Settings
from gateway.engine.config import RunConfig
from gateway.engine.loop import Engine
from gateway.engine.progress import Progress
from gateway.events import Token, ToolDelta, ToolResult, ToolStart
from gateway.messages import Message, Prompt
from gateway.tools.invoke import Outcome
from gateway.tools.toolset import Registered, Toolset


class Sink(list):
    stored_first = nullcontext

    def emit(self, kind, *fields):
        self.append(event := kind("run", len(self) + 1, *fields))
        return event

    add = emit

    def publish(self):
        pass

    checkpoint = publish


async def call_model(request, reply):
    if (last := request.messages[-1]).role == "user":
        reply.add_call(0, "c1", "double", '{"n": 21}')
    else:
        reply.add_text(f"It is {last.text}.")


async def call_tool(call, context):
    return Outcome(str(call.arguments["n"] * 2))


async def test_a_tool_round():
    tools = Toolset([Registered(tool(name="double")(lambda n: None), "test")])
    question = [Message({"role": "user", "content": "Twice 21?"})]
    config = RunConfig(
        run="run",
        caller=Caller("ann"),
        request=RunRequest(prompt=Prompt(messages=question)),
        model="any",
        history=question,
        tools=tools,
        known_tools=tools,
        client_tools=(),
        max_rounds=5,
        settings=Settings(),
        redact=Redactor(Settings()),
    )
    engine = Engine(config, progress := Progress(), sink := Sink(), call_model, call_tool)

    assert await engine.run() == "stop"
    assert list(map(type, sink)) == [ToolDelta, ToolStart, ToolResult, Token]
    assert [message.text for message in progress.messages] == ["", "42", "It is 42."]
