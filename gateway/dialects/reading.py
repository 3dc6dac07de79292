"""How a reply is read: passed on in its own frames, or through the stages that its text needs."""

from gateway.config.settings import UpstreamSettings
from gateway.dialects.anthropic import blocks, writer
from gateway.dialects.base import Dialect, Reader
from gateway.messages import Prompt
from gateway.streaming.assembler import Assembler
from gateway.streaming.stages import StopSequences, TextStage, ThinkTags
from gateway.streaming.text_calls import TextCalls, Written


def reader_for(
    reply: Assembler,
    prompt: Prompt,
    dialect: Dialect,
    upstream: UpstreamSettings,
    *,
    forward: bool,
    has_server_tools: bool,
) -> tuple[Reader, list[TextStage]]:
    """With `forward`, a client of the upstream's own dialect gets what the upstream sent."""
    is_at_home = forward and prompt.dialect == dialect.name
    has_tools = (has_server_tools or prompt.tools) and prompt.options.get("tool_choice") != "none"
    reads_calls = upstream.text_tool_calls and has_tools
    if is_at_home and not reads_calls:
        return dialect.reader(reply, prompt), []

    stages: list[TextStage] = [] if is_at_home else [ThinkTags(reply.add_reasoning)]
    if stop := prompt.options.get("stop"):
        stages.append(_stop_stage(reply, prompt, [stop] if isinstance(stop, str) else stop))
    if reads_calls:
        stages.append(_call_stage(reply, prompt))
    reader = dialect.reader(reply, None)
    shape = prompt.options.get("response_format")
    reader.wants_json = bool(shape) and shape != {"type": "text"}
    return reader, stages


def _stop_stage(reply: Assembler, prompt: Prompt, sequences: list[str]) -> TextStage:
    """Not every upstream takes stop sequences, or all of them."""

    def on_stop(sequence: str) -> None:
        reply.stop()
        if prompt.dialect == blocks.NAME:  # the one dialect that says which it was
            reply.forward(writer.stopped_at(sequence))

    return StopSequences(list(filter(None, sequences)), on_stop)


def _call_stage(reply: Assembler, prompt: Prompt) -> TextStage:
    functions = (tool["function"] for tool in prompt.tools if tool.get("function"))
    schemas = {function["name"]: function.get("parameters") or {} for function in functions}

    def add_call(call: Written) -> None:
        # Some servers parse a call and leave its markup in the text as well.
        if not any(parsed.sent_id and parsed.name == call.name for parsed in reply.calls):
            reply.add_whole_call(*call)

    return TextCalls(schemas, add_call)
