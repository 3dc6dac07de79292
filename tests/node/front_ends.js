// One user of a real front-end client. Each line of input is an action; the line of output that
// follows is what the user then sees, in one shape for both clients.
import { createInterface } from "node:readline";

const tool = { name: "locate", description: "Where the user is", parameters: { type: "object" } };

async function aiSdk({ url, headers, chat: id }) {
  const ai = await import("ai");
  let requests = 0;
  const state = {
    status: "ready",
    messages: [],
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: (thing) => structuredClone(thing),
  };
  const asked = [];
  const chat = new (class extends ai.AbstractChat {})({
    id,
    state,
    transport: new ai.DefaultChatTransport({
      api: `${url}/v1/ai-sdk`,
      headers,
      body: { tools: { locate: tool }, appField: 1 },
      fetch: (...request) => (requests++, fetch(...request)),
    }),
    onToolCall: ({ toolCall }) => void asked.push(toolCall.toolName),
    sendAutomaticallyWhen: (options) =>
      ai.lastAssistantMessageIsCompleteWithToolCalls(options) ||
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(options),
  });
  const parts = () => (chat.lastMessage?.role === "assistant" ? chat.lastMessage.parts : []);
  const calls = () => parts().filter(ai.isToolUIPart);
  const inState = (wanted) => calls().filter((part) => part.state === wanted);
  const textOf = (type) => parts().flatMap((part) => (part.type === type ? part.text : [])).join("");
  const idle = async () => {
    do await new Promise(setImmediate);
    while (["submitted", "streaming"].includes(chat.status));
  };
  return {
    say: (text) => chat.sendMessage({ text }),
    regenerate: () => chat.regenerate(),
    resume: () => chat.resumeStream(),
    stop: () => chat.stop(),
    async answer({ approved, reason, output, edited }) {
      for (const part of edited ? inState("approval-requested") : []) part.approval.arguments = edited;
      for (const part of output === undefined ? [] : inState("input-available"))
        await chat.addToolOutput({ tool: "locate", toolCallId: part.toolCallId, output });
      for (const part of approved === undefined ? [] : inState("approval-requested"))
        await chat.addToolApprovalResponse({ id: part.approval.id, approved, reason });
      await idle();
    },
    text: () => textOf("text"),
    async view() {
      if (chat.messages.length && !chat.error) await ai.validateUIMessages({ messages: chat.messages });
      return {
        reasoning: textOf("reasoning"),
        calls: calls().map((part) => ({
          name: ai.getToolName(part),
          input: part.input,
          result: part.state === "output-denied" ? `denied: ${part.approval.reason}` : (part.errorText ?? part.output),
        })),
        progress: parts().flatMap((part) => (part.type === "data-tool-progress" ? part.data : [])),
        approvals: inState("approval-requested").length,
        error: chat.error?.message,
        messages: chat.messages,
        requests,
        asked,
      };
    },
  };
}

async function agUi({ url, headers, chat }) {
  const { HttpAgent } = await import("@ag-ui/client");
  const agent = new HttpAgent({ url: `${url}/v1/ag-ui`, headers, threadId: chat });
  let error, outcome;
  let requests = 0;
  const subscriber = {
    onRunErrorEvent: ({ event }) => void (error = event.message),
    onRunFinishedEvent: ({ event }) => void (outcome = event.outcome),
  };
  const run = (verdict) => {
    [error, requests] = [undefined, requests + 1];
    const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...verdict }));
    return agent.runAgent({ tools: [tool], resume }, subscriber).catch((e) => (error = e.message));
  };
  const answerStart = () => agent.messages.findLastIndex((message) => message.role === "user") + 1;
  const ofRole = (role) => agent.messages.slice(answerStart()).filter((m) => m.role === role);
  const calls = () => ofRole("assistant").flatMap((message) => message.toolCalls ?? []);
  const resultOf = (call) => {
    const results = ofRole("tool").filter((message) => message.toolCallId === call.id);
    if (results.length > 1) throw new Error("a call has two results");
    return results.length ? parsed(results[0].content) : undefined;
  };
  const textOf = (role) => ofRole(role).map((message) => message.content ?? "").join("");
  return {
    say(content) {
      agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
      return run({ status: "cancelled" });
    },
    regenerate() {
      agent.setMessages(agent.messages.slice(0, answerStart()));
      return run({ status: "cancelled" });
    },
    stop: () => agent.abortRun(),
    answer({ approved, reason, output, edited }) {
      for (const { id } of calls().filter((c) => c.function.name === "locate" && !resultOf(c)))
        agent.addMessage({ id: `mine-${id}`, role: "tool", toolCallId: id, content: JSON.stringify(output) });
      return run({ status: "resolved", payload: { approved, reason, editedArgs: edited } });
    },
    text: () => textOf("assistant"),
    view: () => ({
      reasoning: textOf("reasoning"),
      calls: calls().map((call) => ({
        name: call.function.name,
        input: parsed(call.function.arguments),
        result: resultOf(call),
      })),
      progress: ofRole("activity").map((message) => message.content),
      approvals: agent.pendingInterrupts.length,
      messages: agent.messages,
      error,
      outcome,
      requests,
    }),
  };
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

console.warn = (...words) => {
  throw new Error(`the client warned: ${words.join(" ")}`);
};
let client, pending;
for await (const line of createInterface({ input: process.stdin })) {
  const { action, argument, until } = JSON.parse(line);
  if (action === "open") client = await { "ai-sdk": aiSdk, "ag-ui": agUi }[argument.door](argument);
  else if (action !== "finish") pending = Promise.all([pending, client[action](argument)]);
  if (until) while (!client.text().includes(until)) await new Promise(setImmediate);
  else await pending;
  console.log(JSON.stringify({ text: client.text(), ...(await client.view()) }));
}
process.exit();
