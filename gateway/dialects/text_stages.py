"""The stages that a reply's text needs, unless it is passed on in the upstream's own frames."""

from gateway.dialects.anthropic import blocks, writer
from gateway.errors import BadRequest
from gateway.messages import Prompt
from gateway.streaming.assembler import Assembler
from gateway.streaming.stages import StopSequences, TextStage, ThinkTags
from gateway.streaming.text_calls import TextCalls

_MOST_STOPS, _LONGEST_STOP = 256, 1024


def stages_for(
    reply: Assembler, prompt: Prompt, *, reads_tags: bool, reads_calls: bool
) -> list[TextStage]:
    stages: list[TextStage] = [ThinkTags(reply.add_reasoning)] if reads_tags else []
    if stop := prompt.options.get("stop"):
        stages.append(_stop_stage(reply, prompt, [stop] if isinstance(stop, str) else stop))
    if reads_calls:
        stages.append(_call_stage(reply, prompt))
    return stages


def _stop_stage(reply: Assembler, prompt: Prompt, sequences: list[str]) -> TextStage:
    """Not every upstream takes stop sequences, or all of them."""
    if len(sequences) > _MOST_STOPS or any(len(text) > _LONGEST_STOP for text in sequences):
        message = f"At most {_MOST_STOPS} stop sequences of {_LONGEST_STOP} characters are taken."
        raise BadRequest(message, "stop")

    def on_stop(sequence: str) -> None:
        reply.stop()
        if prompt.dialect == blocks.NAME:  # the one dialect that says which it was
            reply.forward(writer.stopped_at(sequence))

    return StopSequences(list(filter(None, sequences)), on_stop)


def _call_stage(reply: Assembler, prompt: Prompt) -> TextStage:
    functions = (tool["function"] for tool in prompt.tools if tool.get("function"))
    schemas = {function["name"]: function.get("parameters") or {} for function in functions}

    def add_call(name: str, arguments: str) -> None:
        # Some servers parse a call and leave its markup in the text as well.
        if not any(parsed.sent_id and parsed.name == name for parsed in reply.calls):
            reply.add_whole_call(name, arguments)

    return TextCalls(schemas, add_call)
