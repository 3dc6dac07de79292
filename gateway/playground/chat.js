// One conversation: its turns as the gateway has them, and the messages on their way there.

import { turnsOf } from "./messages.js";
import { Run } from "./run.js";
import { load, save } from "./saved.js";
import { Turn } from "./turn.js";

const NONE = { messages: [], turns: [], run: null };

export class Chat {
  turns = [];
  /** `{text, offeredTo, accepted}` for each message that has not joined the history yet. */
  waiting = [];
  /** Until it has been read, and after a step that failed: `refresh` should be tried again. */
  isBehind = true;
  isLoaded = false;
  #stored = [];
  #steps = Promise.resolve();

  /**
   * `page` has the `client`, the `pickers` and a turn's `actions`. It hears that the chat has
   * `changed()`, a turn has `begun()` or `ended(turn)`, a call was `asked(event)`, or a step `failed(error)`.
   */
  constructor(id, page) {
    Object.assign(this, { id, page, client: page.client });
  }

  get going() {
    return this.turns.find((turn) => turn.isGoing);
  }

  /** The user's words that the gateway may not have. */
  get unsent() {
    const last = this.turns.at(-1);
    const isUnsure = last && !last.isKept && (!last.run.id || last.run.error);
    return [...(isUnsure ? [last.text] : []), ...this.waiting.filter((m) => !m.accepted).map((m) => m.text)];
  }

  /** It steers the run that is going, or else starts a turn. */
  say(text) {
    this.waiting.push({ text });
    this.page.changed();
    this.#step(() => this.#deliver());
  }

  refresh() {
    return this.#step(() => this.#catchUp());
  }

  /** Replaces `turn`, and all after it, with one that is sent `messages`. */
  redo(turn, messages) {
    return this.#step(async () => {
      if (!this.turns.includes(turn)) return;
      const seen = this.#stored.map(({ run }) => run).join();
      await this.#read();
      if (this.going || seen !== this.#stored.map(({ run }) => run).join()) {
        throw new Error("The conversation has changed meanwhile, so nothing was replaced.");
      }
      await this.page.pickers.ready();
      this.turns = this.turns.filter((other) => other !== turn && other.place < turn.place);
      await this.#start(messages, Math.min(turn.place, this.#stored.length));
    });
  }

  /** Returns the messages that the run has not taken. The wish is saved, as a reload may come first. */
  stop() {
    const unsent = this.waiting.filter(({ offeredTo, accepted }) => !offeredTo || accepted === false);
    this.waiting = this.waiting.filter((message) => !unsent.includes(message));
    const run = this.going?.run;
    if (run) save("stopping", this.id);
    if (run && !run.id && !run.isConnected) run.leave({ code: "cancelled" });
    this.page.changed();
    this.#step(() => this.#heedStop());
    return unsent.map(({ text }) => text);
  }

  /** Its run goes on in the gateway. Returns the messages that the gateway has not taken. */
  async close() {
    await this.#step(() => this.turns.forEach(({ run }) => run.leave()));
    return this.waiting
      .splice(0)
      .filter(({ accepted }) => !accepted)
      .map(({ text }) => text);
  }

  /** One step at a time, so that none acts on what another is changing. */
  #step(action) {
    const step = async () => {
      try {
        await action();
      } catch (error) {
        this.isBehind = true;
        this.page.failed(error);
      }
      this.page.changed();
    };
    return (this.#steps = this.#steps.then(step));
  }

  async #catchUp() {
    this.isBehind = false;
    await this.#read();
    await this.#heedStop();
    await this.#deliver();
  }

  #fetch() {
    return this.client.conversation(this.id).catch((error) => {
      if (error.code === "conversation_not_found") return NONE;
      throw error;
    });
  }

  async #read() {
    const conversation = await this.#fetch();
    // What a lost turn accepted will show when that turn is followed again.
    this.waiting = this.waiting.filter(({ accepted, offeredTo }) => !(accepted && offeredTo.isLost));
    const known = new Map(this.turns.filter(({ isLost }) => !isLost).map((turn) => [turn.run.id, turn]));
    this.#stored = turnsOf(conversation);
    const stored = this.#stored.map(({ run, messages }, place) => {
      const isLive = run === conversation.run;
      const turn = known.get(run) ?? this.#turn(new Run(this.client, run), messages, isLive);
      if (isLive && !known.has(run)) this.#follow(turn);
      return Object.assign(turn, { messages, place, isKept: !isLive });
    });
    const unkept = this.turns.filter((turn) => !turn.isKept && !turn.isLost && !stored.includes(turn));
    const order = (turn) => (unkept.includes(turn) ? (turn.shownAt ??= stored.length) - 0.5 : turn.place);
    this.turns = [...stored, ...unkept].sort((a, b) => order(a) - order(b));
    this.isLoaded = true;
  }

  async #heedStop() {
    if (load("stopping") !== this.id) return;
    if (this.going) await this.client.cancel(this.going.run.id);
    save("stopping", null);
  }

  /** A message waits until `steered` shows it in the run. If the run ends first, it starts the next. */
  async #deliver() {
    for (const message of [...this.waiting]) {
      if (!this.going) await Promise.all([this.#read(), this.page.pickers.ready()]);
      if (!this.waiting.includes(message)) continue;
      const { going } = this;
      if (!going) {
        this.#forget(message);
        await this.#start([{ role: "user", content: message.text }], this.#stored.length);
        continue;
      }
      if (message.offeredTo !== going) {
        Object.assign(message, { offeredTo: going, accepted: null });
        message.accepted = await this.client.steer(going.run.id, message.text).then(
          () => true,
          () => false,
        );
      }
      if (!message.accepted) return; // so that none overtakes it
    }
  }

  /** Returns once the run has a name to be steered or stopped by, or has ended. */
  async #start(messages, place) {
    const rewind = this.#stored.length - place || undefined;
    const request = { messages, ...this.page.pickers.fields, conversation: this.id, rewind, detach: true };
    const turn = Object.assign(this.#turn(new Run(this.client), messages, true), { place });
    // From now on, editing a failed replacement must not replace the turns above it.
    for (const other of this.turns) if (!other.isKept) other.place = other.shownAt ?? other.place;
    this.turns.push(turn);
    const ended = this.#follow(turn, request);
    this.page.changed();
    // No event comes until the model has accepted, but the conversation knows its run before that.
    for (let pause = 50; !turn.run.id && turn.isGoing; pause = Math.min(2 * pause, 1000)) {
      await Promise.race([ended, new Promise((resolve) => setTimeout(resolve, pause))]);
      if (turn.run.id || !turn.isGoing) break;
      const { run } = await this.#fetch().catch(() => NONE);
      turn.run.id ??= run;
    }
    this.page.begun();
  }

  #turn(run, messages, isLive) {
    return new Turn(run, messages, isLive, this.page.actions);
  }

  async #follow(turn, request) {
    turn.run.addEventListener("change", ({ detail: event }) => {
      if (event?.type === "steered") {
        this.#forget(this.waiting.find((m) => m.offeredTo === turn && m.text === event.text));
      }
      if (!event || event.type === "steered") this.page.changed();
      if (event?.type === "tool_request") this.page.asked(event);
    });
    await turn.run.follow(request);
    const { hasEnded, failure, events } = turn.run;
    if (!hasEnded) return;
    if (failure && (events.length || !request)) {
      turn.isLost = this.isBehind = true;
      return this.page.failed(failure);
    }
    this.page.ended(turn);
    this.refresh();
  }

  #forget(message) {
    this.waiting = this.waiting.filter((other) => other !== message);
  }
}
