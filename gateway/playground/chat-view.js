// Shows one chat at a time, with the box that writes to it.

import { Chat } from "./chat.js";
import { randomId } from "./client.js";
import { Composer } from "./composer.js";
import { confirmed } from "./confirm.js";
import { curl } from "./curl.js";
import { $, arrange, followEnd } from "./dom.js";
import { question } from "./transcript.js";

export class ChatView {
  chat = null;
  #inspected = null;
  #scrollToEnd = followEnd($("scroller"), $("thread"));
  #turnOf = new WeakMap();
  /** A long chat has many runs, so each is fetched only when its turn comes near. */
  #nearby = new IntersectionObserver(
    (entries) =>
      entries.forEach(({ isIntersecting, target }) => isIntersecting && this.#turnOf.get(target).replay()),
    { root: $("scroller"), rootMargin: "100% 0px" },
  );

  /** `page` has the `client`, `pickers` and `inspector`, and hears what `failed(error)` or `happened()`. */
  constructor(page) {
    this.page = page;
    this.composer = new Composer({
      say: (text) => this.#say(text),
      stop: () => this.chat.stop(),
      unsent: () => this.chat.unsent,
    });
  }

  /** With no `id`, a new chat. */
  async open(id) {
    if (id && id === this.chat?.id) return this.#draw();
    this.chat?.close().then((unsent) => this.composer.takeBack(unsent));
    this.#nearby.disconnect();
    const chat = (this.chat = this.#chat(id ?? `playground-${randomId()}`));
    chat.isLoaded = !id;
    this.#draw();
    await chat.refresh();
    this.#scrollToEnd();
    this.composer.dropIfSent(chat.turns.at(-1)?.text);
  }

  #chat(id) {
    const { client, pickers, failed, happened } = this.page;
    const announce = (text) => {
      if (chat === this.chat) $("announcer").textContent = text;
      happened();
    };
    const chat = new Chat(id, {
      client,
      pickers,
      failed,
      changed: () => this.#draw(),
      begun: happened,
      asked: ({ name }) => announce(`${name} needs approval.`),
      ended: ({ run }) => announce(run.error?.message ?? run.done?.text ?? ""),
      actions: {
        inspect: (turn) => this.#inspect(turn, true),
        curl: (turn) => this.#curl(turn),
        redo: (turn, messages) => this.#redo(turn, messages),
      },
    });
    return chat;
  }

  #say(text) {
    history.replaceState(null, "", `#chat/${encodeURIComponent(this.chat.id)}`);
    this.chat.say(text);
    this.#scrollToEnd();
  }

  async #redo(turn, messages) {
    const detail = "A tool had already acted when the run failed, and the model may call it again.";
    if (turn.run.error?.after_side_effect && !(await confirmed("Ask again?", detail, "Ask again"))) return;
    this.composer.focus();
    this.#scrollToEnd();
    await this.chat.redo(turn, messages);
  }

  #curl(turn) {
    const { client, pickers } = this.page;
    const earlier = this.chat.turns.filter((other) => other.isKept && other.place < turn.place);
    const model = turn.run.events[0]?.model ?? pickers.fields.model;
    return curl(
      client,
      earlier.flatMap(({ messages }) => messages),
      turn.text,
      { ...pickers.fields, model },
    );
  }

  #draw() {
    const { turns, waiting, going, isLoaded } = this.chat;
    const last = turns.at(-1);
    const isNew = last && !this.#turnOf.has(last.node);
    for (const turn of turns) {
      this.#turnOf.set(turn.node, turn);
      this.#nearby.observe(turn.node);
    }
    arrange(
      $("turns"),
      turns.map(({ node }) => node),
    );
    arrange(
      $("waiting"),
      waiting.map((message) => (message.node ??= question(message))),
    );
    $("welcome").hidden = !isLoaded || turns.length + waiting.length > 0;
    $("reconnecting").hidden = going?.run.isConnected ?? true;
    this.composer.setBusy(Boolean(going || waiting.length));
    this.#inspect(isNew || !turns.includes(this.#inspected) ? last : this.#inspected, false);
  }

  #inspect(turn, isAsked) {
    const { inspector } = this.page;
    this.#inspected?.node.classList.remove("inspected");
    this.#inspected = turn;
    turn?.node.classList.add("inspected");
    if (!$("chat").hidden) inspector.show(turn?.run, turn && (() => this.#curl(turn)));
    if (isAsked) inspector.open(() => turn.inspectButton.focus());
  }
}
