"""The loop: ask the model, assemble its reply, execute its calls, and repeat."""

from contextvars import copy_context

from gateway.engine.config import RunConfig
from gateway.engine.executor import Executor
from gateway.engine.progress import Progress
from gateway.engine.round import Round
from gateway.engine.seams import AskFirst, CallModel, CallTool, Sink
from gateway.events import Reason, Steered, Token
from gateway.messages import Message
from gateway.streaming import history
from gateway.streaming.assembler import Assembler, Call


class Engine:
    """Call `run`, and then `finish`, however that ended."""

    __slots__ = ("_call_model", "_config", "_progress", "_sink", "executor", "steering", "winds_up")

    def __init__(
        self,
        config: RunConfig,
        progress: Progress,
        sink: Sink,
        call_model: CallModel,
        call_tool: CallTool,
        ask_first: AskFirst = lambda call, context, run: run(call, context),
    ) -> None:
        self._config = config
        self._progress = progress
        self._sink = sink
        self._call_model = call_model
        self.executor = Executor(config, progress, sink, call_tool, ask_first)
        self.steering: list[str] = []
        """The user's messages that wait to join the history."""
        self.winds_up = False
        """To end once the round has its results, since another run will go on from there."""

    async def run(self) -> Reason:
        progress, executor = self._progress, self.executor
        executor.context = copy_context()
        # After a restart, the last message has the calls of the round that it broke into.
        calls = [history.call_of(entry) for m in progress.messages[-1:] for entry in m.calls]
        while True:
            if calls:
                await executor.execute(calls)
                if progress.handed_over:
                    return "stop"
            history.add_results(progress.messages, executor.results)
            if self.winds_up and calls:
                return "stop"
            self._take_steering()
            progress.round += 1
            reply = await (round := self._new_round()).play(self._call_model)
            if calls and round.was_silent:  # nothing to say after its results: a second chance
                reply = await self._new_round().play(self._call_model)
            calls = [call for call in reply.calls if call.id not in progress.handed_over]
            if reason := self._reason_to_end(reply, calls):
                if progress.handed_over or not self.steering:
                    return reason
                calls = []
            self._sink.checkpoint()

    def _new_round(self) -> Round:
        return Round(self._config, self._progress, self._sink, self.executor)

    def _reason_to_end(self, reply: Assembler, calls: list[Call]) -> Reason | None:
        config, progress = self._config, self._progress
        if reply.finish and reply.finish != "stop":  # cut short, so none of its calls may run
            self.executor.refuse_faulty(calls)
            return reply.finish
        if not calls:
            return "stop"
        if all(call.name == config.tools.finder for call in calls):
            progress.searches = min(progress.searches + 1, config.settings.tools.max_searches)
        if progress.counted_rounds < config.max_rounds or self.steering:
            return None
        progress.unnoted = config.settings.max_rounds_message  # nobody would read the results
        words = progress.parting + progress.unnoted
        progress.text += words
        self._sink.add(Token, words)
        return "max_rounds"

    def _take_steering(self) -> None:
        if self.steering:
            for text in self.steering:
                self._progress.messages.append(Message({"role": "user", "content": text}))
                self._sink.emit(Steered, text)
            self._progress.steered += len(self.steering)
            self.steering.clear()
            self._sink.checkpoint()

    def refuse(self, refusal: str) -> None:
        """A steering message that was refused is not kept, or every later turn would be too."""
        progress = self._progress
        progress.refusal = refusal.encode(errors="replace").decode()
        while progress.messages and progress.messages[-1].role == "user" and not progress.unnoted:
            progress.messages.pop()

    @property
    def answer(self) -> str:
        """All that was said; but a structured answer gives way to one that steering asked for."""
        progress = self._progress
        if progress.steered and self._config.request.prompt.is_structured:
            return next(
                (m.text for m in progress.messages[-1:] if m.role == "assistant"), progress.text
            )
        return progress.text

    def finish(self) -> None:
        """Give every call a result, and leave the history fit to be sent to a provider."""
        progress = self._progress
        self.executor.close_open_calls()
        history.add_results(progress.messages, self.executor.results, progress.handed_over)
        if rest := progress.unnoted.lstrip():
            progress.messages.append(Message({"role": "assistant", "content": rest}))
        self._take_steering()
