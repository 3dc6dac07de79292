// The browser client: a run's events, with no gap or repeat however often the line drops.
// It has no dependencies, so it can be copied into any page, and it runs in Node 20 too.

const LONGEST_PAUSE_MS = 5000;
/** A connection still heard from after this long has worked, even with no event. */
const STEADY_MS = 1000;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** A refusal from the gateway, or `code: "unreachable"` when it gave no answer. */
export class GatewayError extends Error {
  name = "GatewayError";

  constructor(status, { code, message, param }) {
    super(message);
    Object.assign(this, { status, code, param });
  }
}

export class Client {
  /**
   * A stream is reopened when it breaks or has been quiet for `silenceMs` (the gateway sends a
   * heartbeat every 15 s), and given up after `retries` attempts in a row that brought nothing.
   */
  constructor(url, { apiKey, retries = 12, silenceMs = 40_000 } = {}) {
    Object.assign(this, { url: String(url).replace(/\/$/, ""), apiKey, retries, silenceMs });
  }

  /**
   * Starts a run and yields its events. `signal` stops listening, not the run.
   * `onConnection(up)` hears whenever a stream opens or is lost.
   */
  run(request, { idempotencyKey = randomId(), ...options } = {}) {
    const headers = { "idempotency-key": idempotencyKey };
    return this.#follow({ method: "POST", path: "runs", body: request, headers }, options);
  }

  /** Yields the events of an existing run whose `seq` is above `after`. */
  events(run, { after = 0, ...options } = {}) {
    return this.#follow(resume(run, after), options);
  }

  async cancel(run) {
    await this.#send({ method: "POST", path: `${path("runs", run)}/cancel` });
  }

  /** Adds a message to a run that is going. One that comes too late gets `run_ended`. */
  async steer(run, message) {
    await this.#send({ method: "POST", path: `${path("runs", run)}/steer`, body: { message } });
  }

  /** `answer` is `{approved, arguments, reason}`, or `{content}` for a tool of your own. */
  async resolve(run, call, answer) {
    const body = { call, ...answer };
    await this.#send({ method: "POST", path: `${path("runs", run)}/resolve`, body });
  }

  state(run) {
    return this.#get(path("runs", run));
  }

  /** A list's page is `{data, next}`. `query` has `limit`, `after` (the last `next`) and `user`. */
  approvals(query) {
    return this.#get(`approvals${search(query)}`);
  }

  runs(query) {
    return this.#get(`runs${search(query)}`);
  }

  conversations(query) {
    return this.#get(`conversations${search(query)}`);
  }

  conversation(name, { user } = {}) {
    return this.#get(path("conversations", name) + search({ user }));
  }

  async deleteConversation(name, { user } = {}) {
    await this.#send({ method: "DELETE", path: path("conversations", name) + search({ user }) });
  }

  async deleteRun(run) {
    await this.#send({ method: "DELETE", path: path("runs", run) });
  }

  /** Erases all that is stored for one of this key's end users. */
  async deleteUser(user) {
    await this.#send({ method: "DELETE", path: path("users", user) });
  }

  async models() {
    return (await this.#get("models")).data;
  }

  /** With an agent as `model`, those that it has. */
  async tools(query) {
    return (await this.#get(`tools${search(query)}`)).data;
  }

  async *#follow(request, { signal, onConnection }) {
    for (let failures = 0; ; failures++) {
      const steadyAt = Date.now() + STEADY_MS;
      try {
        for await (const events of this.#stream(request, signal, onConnection)) {
          if (events.length || Date.now() > steadyAt) failures = 0;
          for (const event of events) {
            request = resume(event.run, event.seq);
            yield event;
            if (event.type === "done") return;
          }
        }
        return;
      } catch (error) {
        signal?.throwIfAborted();
        // The gateway's own 5xx is final for a new run, but passes for one being resumed.
        const passing = request.method === "GET" && error.status >= 500;
        const isAway = ["unreachable", "shutting_down"].includes(error.code);
        if (!(passing || isAway) || failures >= this.retries) throw error;
      }
      onConnection?.(false);
      await pause(Math.min(100 * 2 ** failures, LONGEST_PAUSE_MS) * (1 - Math.random() / 2), signal);
    }
  }

  /** One connection. Yields the events of each read, and returns only if there are none left. */
  async *#stream(request, signal, onConnection) {
    const connection = new AbortController();
    const close = () => connection.abort();
    const inTime = (step) => {
      const timer = setTimeout(close, this.silenceMs);
      return step.finally(() => clearTimeout(timer));
    };
    signal?.throwIfAborted();
    signal?.addEventListener("abort", close);
    try {
      const response = await inTime(this.#send(request, connection.signal));
      onConnection?.(true);
      if (response.status === 204) return; // the cursor is already past `done`
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let unfinished = "";
      while (true) {
        const { value, done } = await inTime(reader.read()).catch(() => ({ done: true }));
        if (done) throw this.#unreachable("the stream ended before the run");
        const lines = value.split("\n");
        lines[0] = unfinished + lines[0];
        unfinished = lines.pop();
        // The gateway puts each whole event on one `data:` line.
        const data = lines.filter((line) => line.startsWith("data:"));
        yield data.map((line) => parse(line.slice("data:".length)));
      }
    } finally {
      signal?.removeEventListener("abort", close);
      close();
    }
  }

  async #get(path) {
    const response = await this.#send({ method: "GET", path });
    return parse(await response.text());
  }

  async #send({ method, path, body, headers }, signal = AbortSignal.timeout(this.silenceMs)) {
    headers = new Headers(headers);
    if (body) headers.set("content-type", "application/json");
    if (this.apiKey) headers.set("authorization", `Bearer ${this.apiKey}`);
    const url = `${this.url}/v1/${path}`;
    const init = { method, headers, body: body && stringify(body), signal, cache: "no-store" };
    const response = await fetch(url, init).catch((error) => {
      throw this.#unreachable(error.message);
    });
    if (response.ok) return response;
    const { status } = response;
    const refusal = (await response.json().catch(() => null))?.error;
    if (refusal?.code) throw new GatewayError(status, refusal);
    if (status >= 500) throw this.#unreachable(`HTTP ${status}`); // a proxy that lost the gateway
    throw new GatewayError(status, { code: "http_error", message: `${url} answered ${status}.` });
  }

  #unreachable(cause) {
    const message = `Cannot reach the gateway at ${this.url}: ${cause}`;
    return new GatewayError(503, { code: "unreachable", message });
  }
}

/** `JSON.parse`, but an integer that a number would round becomes a `BigInt`. */
export function parse(text) {
  const value = JSON.parse(text);
  if (!/\b\d{16}/.test(text)) return value;
  // Only the newest engines show a reviver the digits, so they pass through as marked strings.
  const mark = randomId();
  const isBig = (token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  const marked = text.replace(STRING_OR_NUMBER, (token) => (isBig(token) ? `"${mark}${token}"` : token));
  const isMarked = (each) => typeof each === "string" && each.startsWith(mark);
  return JSON.parse(marked, (_, each) => (isMarked(each) ? BigInt(each.slice(mark.length)) : each));
}

/** `JSON.stringify`, but a `BigInt` is written as the integer that it is. */
export function stringify(value, indent) {
  let mark;
  const marked = (_, each) => (typeof each === "bigint" ? (mark ??= randomId()) + each : each);
  const text = JSON.stringify(value, marked, indent);
  return mark ? text.replace(new RegExp(`"${mark}(-?\\d+)"`, "g"), "$1") : text;
}

/** `crypto.randomUUID` is missing on pages served over plain HTTP. */
export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function path(kind, name) {
  return `${kind}/${encodeURIComponent(name)}`;
}

function search(query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

function resume(run, after) {
  return { method: "GET", path: `${path("runs", run)}/events?after=${after}` };
}

function pause(ms, signal) {
  return new Promise((resolve) => {
    const finish = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const timer = setTimeout(finish, ms);
    signal?.addEventListener("abort", finish);
  });
}
