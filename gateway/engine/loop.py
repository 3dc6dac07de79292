"""The loop: ask the model, assemble its reply, execute its calls, and repeat."""

from gateway.engine.config import RunConfig
from gateway.engine.executor import Executor
from gateway.engine.progress import Progress
from gateway.engine.round import Round
from gateway.engine.seams import AskFirst, CallModel, CallTool, Sink
from gateway.events import Reason, Token
from gateway.messages import Message
from gateway.streaming import history


class Engine:
    """Call `run`, and then `finish`, however that ended."""

    __slots__ = ("_call_model", "_config", "_progress", "_sink", "executor")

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

    async def run(self) -> Reason:
        config, progress, executor = self._config, self._progress, self.executor
        # After a restart, the last message has the calls of the round that it broke into.
        calls = [history.call_of(entry) for m in progress.messages[-1:] for entry in m.calls]
        while True:
            if calls:
                await executor.execute(calls)
                if progress.handed_over:
                    return "stop"
                history.add_results(progress.messages, executor.results)
            progress.round += 1
            reply = await Round(config, progress, self._sink, executor).play(self._call_model)
            calls = [c for c in reply.calls if c.id not in progress.handed_over]
            if reply.finish and reply.finish != "stop":  # cut short, so none of its calls may run
                executor.refuse_faulty(calls)
                return reply.finish
            if not calls:
                return "stop"
            if all(call.name == config.tools.finder for call in calls):
                progress.searches = min(progress.searches + 1, config.settings.tools.max_searches)
            if progress.counted_rounds >= config.max_rounds:  # nobody would read the results
                self._say(config.settings.max_rounds_message)
                return "max_rounds"
            self._sink.checkpoint()

    def _say(self, text: str) -> None:
        """Add the gateway's own words to the reply."""
        text = f"\n\n{text}" if self._progress.text else text
        self._progress.text += text
        self._sink.add(Token, text)

    def finish(self) -> None:
        """Give every call a result, and leave the history fit to be sent to a provider."""
        progress = self._progress
        self.executor.close_open_calls()
        history.add_results(progress.messages, self.executor.results, progress.handed_over)
        noted = sum(len(message.text) for message in progress.messages if message.role != "tool")
        if rest := progress.text[noted:].lstrip():
            progress.messages.append(Message({"role": "assistant", "content": rest}))
