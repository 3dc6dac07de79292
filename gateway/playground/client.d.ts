// Types for client.js. Keep the two side by side.

export class GatewayError extends Error {
  constructor(status: number, refusal: { code: string; message: string; param?: string | null });
  status: number;
  code: string;
  param?: string | null;
}

export class Client {
  constructor(url: string | URL, options?: { apiKey?: string; retries?: number; silenceMs?: number });
  url: string;
  apiKey?: string;
  retries: number;
  silenceMs: number;

  run(request: RunRequest, options?: Listening & { idempotencyKey?: string }): AsyncGenerator<RunEvent, void>;
  events(run: string, options?: Listening & { after?: number }): AsyncGenerator<RunEvent, void>;
  cancel(run: string): Promise<void>;
  steer(run: string, message: string): Promise<void>;
  resolve(run: string, call: string, answer: Resolution): Promise<void>;
  state(run: string): Promise<RunState>;
  approvals(query?: ListQuery): Promise<Page<Approval>>;
  runs(query?: ListQuery): Promise<Page<RunSummary>>;
  conversations(query?: ListQuery): Promise<Page<ConversationSummary>>;
  conversation(name: string, options?: { user?: string }): Promise<Conversation>;
  deleteConversation(name: string, options?: { user?: string }): Promise<void>;
  deleteRun(run: string): Promise<void>;
  deleteUser(user: string): Promise<void>;
  models(): Promise<Array<{ id: string; owned_by: string }>>;
  tools(query?: { model?: string }): Promise<Array<Tool>>;
}

/** `JSON.parse`, but an integer that a number would round becomes a `BigInt`. */
export function parse(text: string): unknown;
/** `JSON.stringify`, but a `BigInt` is written as the integer that it is. */
export function stringify(value: unknown, indent?: number): string;
export function randomId(): string;

/** Any other field is passed to the model. */
export type RunRequest = ({ message: string; messages?: never } | { messages: object[]; message?: never }) & {
  model?: string;
  server_tools?: string[];
  tools?: object[];
  conversation?: string;
  rewind?: number;
  max_rounds?: number;
  detach?: boolean;
  [field: string]: unknown;
};

export type Resolution =
  | { approved: true; arguments?: Record<string, unknown> }
  | { approved: boolean; reason?: string }
  | { content: string; is_error?: boolean };

export interface Listening {
  /** Stops listening, not the run. */
  signal?: AbortSignal;
  onConnection?: (up: boolean) => void;
}

export interface ListQuery {
  limit?: number;
  /** The `next` of the page before. */
  after?: string | null;
  user?: string;
}

export interface Page<T> {
  data: T[];
  next: string | null;
}

export interface Tool {
  name: string;
  description?: string;
  parameters: Record<string, unknown>;
  read_only: boolean;
  approval: boolean;
  source: string;
}

// Generated from the schema by `make docs`, from here to the end.

export type RunEvent =
  | StartEvent
  | TokenEvent
  | ReasoningEvent
  | ToolDeltaEvent
  | ToolRequestEvent
  | ToolStartEvent
  | ToolProgressEvent
  | ToolResultEvent
  | SteeredEvent
  | DoneEvent;

/** The run has begun. */
export interface StartEvent {
  type: "start";
  run: string;
  seq: number;
  model: string;
  ref: string | number | null;
  at: number | null;
}

/** A piece of the answer. */
export interface TokenEvent {
  type: "token";
  run: string;
  seq: number;
  text: string;
}

/** A piece of the model's reasoning. */
export interface ReasoningEvent {
  type: "reasoning";
  run: string;
  seq: number;
  text: string;
}

/** A piece of a call's arguments, as the model writes them. */
export interface ToolDeltaEvent {
  type: "tool_delta";
  run: string;
  seq: number;
  call: string;
  name: string;
  arguments: string;
}

/** The call waits for the client to approve it, or to supply its result. */
export interface ToolRequestEvent {
  type: "tool_request";
  run: string;
  seq: number;
  call: string;
  name: string;
  arguments: Record<string, unknown>;
  needs: "approval" | "result";
  at: number | null;
}

/** A tool is running. Rounds count from 1. */
export interface ToolStartEvent {
  type: "tool_start";
  run: string;
  seq: number;
  call: string;
  name: string;
  arguments: Record<string, unknown>;
  round: number;
  at: number | null;
}

/** News from a running tool. */
export interface ToolProgressEvent {
  type: "tool_progress";
  run: string;
  seq: number;
  call: string;
  message: string | null;
  progress: number | null;
  total: number | null;
  at: number | null;
}

/** How a call ended. `content` is what the model is told, unless the call was superseded. */
export interface ToolResultEvent {
  type: "tool_result";
  run: string;
  seq: number;
  call: string;
  name: string;
  content: string;
  is_error: boolean;
  duration_ms: number;
  superseded?: boolean;
  denied?: boolean;
  data?: unknown;
  images?: Array<string>;
  at: number | null;
}

/** A message that was sent during the run has joined its history. */
export interface SteeredEvent {
  type: "steered";
  run: string;
  seq: number;
  text: string;
  at: number | null;
}

/** What went wrong. `status` is the HTTP status it has, or would have had before streaming. */
export interface Failure {
  code: string;
  message: string;
  status: number;
  param?: string | null;
  retry_after?: string | null;
  after_side_effect?: boolean;
  type?: string | null;
  provider_code?: string | number | null;
  request_id?: string | null;
  headers?: Record<string, string>;
}

/** One model call, with its retries. `model` is the one that answered; `cost` is in USD. */
export interface RoundReport {
  model: string;
  at: number;
  first_token_ms: number | null;
  duration_ms: number;
  usage: Record<string, unknown> | null;
  cost: number | null;
}

/** The last event. `text` is the whole reply; `usage` and `cost` sum the rounds'. */
export interface DoneEvent {
  type: "done";
  run: string;
  seq: number;
  reason: "cancelled" | "content_filter" | "error" | "interrupted" | "length" | "max_rounds" | "stop";
  text: string;
  usage: Record<string, unknown> | null;
  error: Failure | null;
  refusal?: string;
  rounds: Array<RoundReport>;
  cost: number | null;
  at: number | null;
}

/** `seq` is that of the latest event, and `pending` are the requests not yet answered. */
export interface RunState {
  id: string;
  status: "done" | "running" | "waiting";
  model: string;
  conversation: string | null;
  seq: number;
  pending: Array<ToolRequestEvent>;
  done: DoneEvent | null;
}

/** `started` is in Unix milliseconds, and `cost` in US dollars. */
export interface RunSummary {
  id: string;
  status: "done" | "running" | "waiting";
  user: string | null;
  model: string;
  conversation: string | null;
  started: number;
  reason: "cancelled" | "content_filter" | "error" | "interrupted" | "length" | "max_rounds" | "stop" | null;
  cost: number | null;
}

/** `expires` is in Unix milliseconds. */
export interface Approval {
  run: string;
  call: string;
  name: string;
  arguments: Record<string, unknown>;
  user: string | null;
  expires: number;
}

/** `first` is the place of its first message in the conversation's `messages`. */
export interface Turn {
  run: string;
  first: number;
}

/** While `run` is going, the last turn is what that run was sent. */
export interface Conversation {
  id: string;
  messages: Array<Record<string, unknown>>;
  run: string | null;
  turns: Array<Turn>;
}

/** `title` is the start of the first question. `updated` is in Unix milliseconds. */
export interface ConversationSummary {
  id: string;
  title: string;
  updated: number;
}
