"""An app on each official client, which keeps its history the way that client's users do."""

import json
from dataclasses import dataclass

import anthropic
import openai

SCHEMA = {"type": "object"}


@dataclass
class Seen:
    text: str
    reasoning: str
    calls: list
    """(id, name, arguments), with arguments left as text if they are not JSON."""
    finish: str
    """stop, tools, length or refusal."""
    tokens: tuple | None
    """In, of which cached, and out."""
    raw: object


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


class App:
    def __init__(self, gateway, stream, tools=(), **options):
        self.client = self.connect(gateway)
        self.stream = stream
        self.history = []
        self.options = {"model": "mock"} | options
        if tools:
            self.options["tools"] = [self.tool(name) for name in tools]

    def connect(self, gateway):
        return openai.AsyncOpenAI(
            base_url=f"{gateway.url}/v1",
            api_key="none",
            max_retries=0,
            http_client=gateway.sdk_http,
        )

    async def say(self, text):
        self.history.append({"role": "user", "content": text})
        return await self.ask()

    async def return_results(self, calls, text):
        self.history += self.results([id for id, _, _ in calls], text)
        return await self.ask()


class ChatApp(App):
    error = openai.APIError

    def tool(self, name):
        return {"type": "function", "function": {"name": name, "parameters": SCHEMA}}

    def results(self, ids, text):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id in ids]

    async def ask(self):
        api, request = self.client.chat.completions, self.options | {"messages": self.history}
        if self.stream:
            async with api.stream(**request, stream_options={"include_usage": True}) as stream:
                await stream.until_done()
                completion = stream.current_completion_snapshot
        else:
            completion = await api.create(**request)
        choice, usage = completion.choices[0], completion.usage
        message, made = choice.message, choice.message.tool_calls or []
        self.history.append(message.model_dump(exclude_none=True))
        finishes = {"tool_calls": "tools", "content_filter": "refusal"}
        finish = finishes.get(choice.finish_reason, choice.finish_reason)
        return Seen(
            message.content or "",
            getattr(message, "reasoning_content", ""),
            [(call.id, call.function.name, _parsed(call.function.arguments)) for call in made],
            "refusal" if message.refusal else finish,
            usage
            and (
                usage.prompt_tokens,
                usage.prompt_tokens_details.cached_tokens,
                usage.completion_tokens,
            ),
            completion,
        )


class AnthropicApp(App):
    error = anthropic.APIError

    def connect(self, gateway):
        return anthropic.AsyncAnthropic(
            base_url=gateway.url, api_key="none", max_retries=0, http_client=gateway.sdk_http
        )

    def tool(self, name):
        return {"name": name, "input_schema": SCHEMA}

    def results(self, ids, text):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id in ids]
        return [{"role": "user", "content": blocks}]

    async def ask(self):
        request = {"max_tokens": 100, "messages": self.history} | self.options
        if self.stream:
            async with self.client.messages.stream(**request) as stream:
                self.check([event async for event in stream])
                message = await stream.get_final_message()
        else:
            message = await self.client.messages.create(**request)
        anthropic.types.Message.model_validate(message.to_dict())
        blocks, usage = message.content, message.usage
        self.history.append({"role": "assistant", "content": blocks})
        cached = usage.cache_read_input_tokens
        finishes = {"tool_use": "tools", "max_tokens": "length", "refusal": "refusal"}
        return Seen(
            "".join(block.text for block in blocks if block.type == "text"),
            "".join(block.thinking for block in blocks if block.type == "thinking"),
            [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"],
            finishes.get(message.stop_reason, "stop"),
            (usage.input_tokens + cached, cached, usage.output_tokens),
            message,
        )

    def check(self, events):
        """One message, whose blocks follow one another and never overlap."""
        first, *inner, before_last, last = (
            e for e in events if e.type.startswith(("message", "c"))
        )
        kinds = first.type, before_last.type, last.type
        assert kinds == ("message_start", "message_delta", "message_stop")
        index, is_open = 0, False
        for event in inner:
            if event.type != "citation":
                assert (event.index, is_open) == (index, event.type != "content_block_start")
                is_open = event.type != "content_block_stop"
                index += not is_open
        assert not is_open


class ResponsesApp(App):
    error = openai.APIError

    def tool(self, name):
        return {"type": "function", "name": name, "parameters": SCHEMA, "strict": False}

    def results(self, ids, text):
        return [{"type": "function_call_output", "call_id": id, "output": text} for id in ids]

    async def ask(self):
        request = self.options | {"input": self.history}
        if self.stream:
            async with self.client.responses.stream(**request) as stream:
                events = [event async for event in stream]
            response = events[-1].response
            self.check(events, response)
        else:
            response = await self.client.responses.create(**request)
        openai.types.responses.Response.model_validate(response.to_dict())
        output, usage = response.output, response.usage
        self.history += output
        made = [item for item in output if item.type == "function_call"]
        finish = "length" if response.status == "incomplete" else "tools" if made else "stop"
        said = [part for item in output if item.type == "message" for part in item.content]
        return Seen(
            response.output_text,
            "".join(
                part.text
                for item in output
                if item.type == "reasoning"
                for part in item.summary + (item.content or [])
            ),
            [(call.call_id, call.name, _parsed(call.arguments)) for call in made],
            "refusal" if any(part.type == "refusal" for part in said) else finish,
            usage
            and (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens),
            response,
        )

    def check(self, events, response):
        """Numbers run on without a gap, and the events add up to the response."""

        def named(kind):
            return [event for event in events if event.type == f"response.{kind}"]

        assert [event.sequence_number for event in events] == list(range(len(events)))
        places = list(enumerate(item.id for item in response.output))
        assert [(e.output_index, e.item.id) for e in named("output_item.added")] == places
        assert sorted((e.output_index, e.item.id) for e in named("output_item.done")) == places
        assert all((e.output_index, e.item_id) in places for e in events if hasattr(e, "item_id"))
        assert "".join(e.delta for e in named("output_text.delta")) == response.output_text
        assert "".join(e.text for e in named("output_text.done")) == response.output_text
        assert "".join(e.delta for e in named("function_call_arguments.delta")) == "".join(
            item.arguments for item in response.output if item.type == "function_call"
        )


APPS = {"chat": ChatApp, "anthropic": AnthropicApp, "responses": ResponsesApp}
