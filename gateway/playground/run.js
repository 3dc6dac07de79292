// One run's events, as far as they have arrived. Every view of a run is drawn from this.

/** It dispatches `change` for each event, with that as `detail`, and when it can be followed no more. */
export class Run extends EventTarget {
  events = [];
  done = null;
  /** Why it could not be started or followed. */
  failure = null;
  isConnected = true;
  #listening = new AbortController();
  #followed = null;

  /** A run that is yet to start has no id. */
  constructor(client, id) {
    super();
    Object.assign(this, { client, id });
  }

  get hasEnded() {
    return Boolean(this.done || this.failure);
  }

  /** One that ends before its first event ends in a refusal, not in `done`. */
  get reason() {
    return this.done?.reason ?? (this.failure && (this.failure.code === "cancelled" ? "cancelled" : "error"));
  }

  get error() {
    return this.reason === "cancelled" ? null : (this.failure ?? this.done?.error);
  }

  /** Starts it if there is a `request`. Resolves when it has ended, or was left. */
  follow(request) {
    return (this.#followed ??= this.#read(request));
  }

  /** Stops listening, and nothing else, unless it is to count as having ended in `failure`. */
  leave(failure) {
    this.failure ??= failure;
    this.#listening.abort();
  }

  async #read(request) {
    const { signal } = this.#listening;
    const onConnection = (up) => {
      this.isConnected = up;
      this.#tell();
    };
    const { client, id } = this;
    const options = { signal, onConnection };
    try {
      for await (const event of request ? client.run(request, options) : client.events(id, options)) {
        this.id = event.run;
        this.events.push(event);
        if (event.type === "done") this.done = event;
        this.#tell(event);
      }
    } catch (error) {
      if (!signal.aborted) this.failure = error;
      this.#tell();
    }
  }

  #tell(detail) {
    this.dispatchEvent(new CustomEvent("change", { detail }));
  }
}
