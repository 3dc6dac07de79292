"""The loop: ask the model, assemble its reply, execute its calls, and repeat."""

from typing import TYPE_CHECKING

from gateway.engine.round import Round
from gateway.errors import GatewayError
from gateway.events import Reason
from gateway.streaming import history
from gateway.streaming.assembler import Assembler, Call
from gateway.upstream.exchange import Exchange
from gateway.upstream.router import Attempts

if TYPE_CHECKING:
    from gateway.runs.run import Run


async def converse(run: "Run", unfinished: list[Call]) -> Reason:
    """`unfinished` are the calls of a round that a restart broke into."""
    progress, calls = run.progress, unfinished
    while True:
        if calls:
            await run.executor.execute(calls)
            if progress.handed_over:
                return "stop"
            history.add_results(progress.messages, run.executor.results)

        progress.round += 1
        reply = await _ask(run)
        calls = [call for call in reply.calls if call.id not in progress.handed_over]

        if reply.finish and reply.finish != "stop":  # cut short, so none of its calls may run
            if calls:
                run.executor.refuse_faulty(calls)
            return reply.finish
        if not calls:
            return "stop"
        if progress.round >= run.max_rounds:  # nobody would read the results
            run.say(run.services.settings.max_rounds_message)
            return "max_rounds"
        run.checkpoint()


async def _ask(run: "Run") -> Assembler:
    """One model call, tried again or elsewhere for as long as nothing has come of it."""
    router = run.services.router
    attempts = Attempts(router, router.targets(run.plan.model), run.sender.upstream_key)
    while True:
        target = attempts.target
        round = Round(run, target)
        failure = None
        run.trace.model_called(target.connection.name, target.model)
        try:
            await Exchange(run, round.reader).carry_out(target.connection, round.question())
            round.complete()
            return round.reply
        except GatewayError as error:
            failure = error.failure
            problem = error.with_traceback(None)
        finally:
            round.account()
            run.trace.model_ended(round.reply, failure)
        await attempts.failed(problem, repeatable=not round.reply.has_output)
