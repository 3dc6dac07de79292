"""Admits a request, and starts its run or joins the one that it repeats."""

from msgspec.structs import replace

from gateway.callers import Caller
from gateway.commands import RunRequest, Sender
from gateway.dialects.responses.settings import configured
from gateway.errors import BadRequest, GatewayError, StoreError
from gateway.events import Start
from gateway.messages import Message
from gateway.runs import remembered, rights, sdk_retries
from gateway.runs.node import Node, stopping
from gateway.runs.offer import offer
from gateway.runs.run import Run
from gateway.runs.services import Services
from gateway.store import conversations, quotas, run_changes, run_names
from gateway.store.conversations import StoredConversation
from gateway.store.plan import Plan, new_run_id
from gateway.store.run_record import held_by
from gateway.store.writer import GuardFailed, Unsaved
from gateway.streaming import history
from gateway.tools.toolset import Toolset

_LARGE = 1024 * 1024


class Starter:
    def __init__(self, services: Services, node: Node) -> None:
        self._services = services
        self._store = services.store
        self._node = node

    async def prepare(self, request: RunRequest, sender: Sender) -> Run | str:
        """A run that is ready to begin, or the id of the one with the same idempotency key."""
        key = None
        if sender.idempotency_key:
            self._permitted(request, sender.caller)
            key = run_names.idempotency_key(sender.caller.account, sender.idempotency_key)
            if earlier := await self._earlier_run(key, sender):
                return earlier
        plan, tools = await self.plan(request, sender, key)
        try:
            return await self._open(plan, sender, tools)
        except GatewayError:  # its repeat may have taken the conversation, the quota or the key
            if key and (earlier := await self._earlier_run(key, sender)):
                return earlier
            raise

    async def plan(
        self, asked: RunRequest, sender: Sender, key: str | None = None
    ) -> tuple[Plan, Toolset]:
        """What a run would be given. Nothing is written, and no quota is used."""
        model, request, tools = self._permitted(asked, sender.caller)
        plan = Plan(
            id=new_run_id(),
            caller=sender.caller,
            door=sender.door,
            model=model,
            request=request,
            history=request.prompt.messages,
            idempotency=key,
        )
        plan = await self._with_history(plan, tools, sender.earlier)
        if request.previous or sender.earlier:  # whose items may have declared tools
            asked = replace(asked, prompt=configured(asked.prompt, plan.history))
            request, tools = offer(self._services, asked, sender.caller, model)
            plan = replace(plan, request=request)
        return plan, tools

    def _permitted(self, request: RunRequest, caller: Caller) -> tuple[str, RunRequest, Toolset]:
        model = request.prompt.model or self._services.settings.model
        rights.check_model(caller, model)
        rights.check_prompt(caller, request.prompt)
        request, tools = offer(self._services, request, caller, model)
        self._check(request, model, tools)
        return model, request, tools

    def _check(self, request: RunRequest, model: str, tools: Toolset) -> None:
        prompt, agent = request.prompt, self._services.router.agents.get(model)
        most = (agent and agent.max_rounds) or self._services.settings.max_rounds
        if request.max_rounds and request.max_rounds > most:
            raise BadRequest(f"`max_rounds` is at most {most} here.", "max_rounds")
        if tools and (prompt.options.get("n") or 1) > 1:
            raise BadRequest("`n` above 1 needs `server_tools: []`: tools follow one choice.", "n")
        if request.rewind and not request.conversation:
            raise BadRequest("`rewind` needs a `conversation`.", "rewind")
        if request.conversation and (call := history.unpaired_call(prompt.messages)):
            raise BadRequest(f"Tool call {call!r} and its result must come together.", "messages")

    def _check_room(self) -> None:
        """Only large requests count, so that a few of them never shut out the usual ones."""
        sizes = [run.size for run in self._node.runs.values() if run.size > _LARGE]
        if len(sizes) > 1 and sum(sizes) > self._services.settings.limits.running_bytes:
            message = "Too many large requests are running (limits.running_bytes). Try again."
            raise GatewayError(503, "overloaded", message, retry_after="1")

    async def _earlier_run(self, key: str, sender: Sender) -> str | None:
        return await run_names.started_with(self._store, key, sender.fingerprint)

    async def _with_history(self, plan: Plan, tools: Toolset, earlier: list[Message]) -> Plan:
        store, request = self._store, plan.request
        if request.conversation:
            stored = StoredConversation(plan.caller.account, request.conversation)
            return await stored.with_history(
                store, plan, self._services.settings.runs.history_chars
            )
        if request.remember and (len(plan.history) > 1 or any(m.run for m in plan.history)):
            upstream = self._services.router.first_choice(plan.model).connection.dialect
            is_own = tools or self._services.hooks.filter_text
            is_relayed = upstream.name == request.prompt.dialect and not is_own
            try:
                plan = await remembered.with_rounds(store, plan, is_relayed=is_relayed)
            except StoreError:
                # Without the results, the model might call a tool a second time.
                if tools or any(message.run for message in plan.history):
                    raise
        if earlier:
            plan = replace(plan, history=history.in_call_order(earlier + plan.history))
        if request.keep:
            plan = replace(plan, input=plan.history)
        if request.previous:
            plan = await remembered.with_previous(store, plan, request.previous)
        return plan

    async def _open(self, plan: Plan, sender: Sender, tools: Toolset) -> Run:
        services, request = self._services, plan.request
        is_recorded = request.interactive or request.conversation or plan.idempotency
        unsaved = Unsaved(plan.id) if is_recorded else None
        progress = None
        if sender.attempt is not None and not unsaved and sdk_retries.could_repeat(tools):
            attempt, progress = await sdk_retries.begin(services, plan.id, request, sender)
            plan = replace(plan, attempt=attempt)
        run = Run(services, plan, sender, tools, unsaved, progress)
        run.journal.add_timed(Start, plan.model, request.ref)
        self._node.hold(run)
        try:
            if self._node.drained or (self._node.draining and not request.parent):
                raise stopping()
            if run.size > _LARGE:
                self._check_room()
            if quotas.is_limited(plan.caller):
                await rights.check_price(plan.caller, plan.model, services.router)
                await quotas.admit(self._store, plan.caller, plan.id, services.node)
            if unsaved:
                settings = services.settings.runs
                opening = run_changes.opening(settings, services.node, plan, sender.fingerprint)
                await services.writer.save(unsaved.take(opening))
                unsaved.guards = [held_by(plan.id, services.node)]
        except BaseException as error:
            self._withdraw(run)
            if not isinstance(error, GuardFailed):
                raise
            if request.conversation:
                raise conversations.busy(request.conversation) from None
            # Shown only if the run that took the key fails before it can be joined.
            message = "A request with this Idempotency-Key has just failed. Send it again."
            raise GatewayError(409, "idempotency_conflict", message) from None
        return run

    def _withdraw(self, run: Run) -> None:
        """Gives back all that a run took before it was refused."""
        writer, plan = self._services.writer, run.plan
        if run.journal.unsaved:
            writer.failed.pop(run.journal.unsaved, None)
        self._node.drop(run)
        run.journal.disown()  # or the two would keep each other, and the request, in memory
        writer.post(quotas.release(plan.caller, plan.id))
        if plan.attempt:
            writer.post(plan.attempt.withdrawing())
