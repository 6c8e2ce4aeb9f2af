// Messages to /v1/chat/completions, and its stream into a reply. The server keeps the stream under the reply's id,
// so that it can be picked up again after a reload or a lost connection.

import { events, request, sleep } from "../api.js";
import { checkAfresh, server } from "../server.js";

const RECONNECTIONS = 3; // in a row, a second apart

function wireContent({ content, attachments = [] }) {
  const files = attachments.filter((each) => !each.image).map(({ name, text = "" }) => `File: ${name}\n\n${text}`);
  const text = [...files, content].filter(Boolean).join("\n\n");
  const images = attachments.filter((each) => each.image).map(({ image }) => ({ type: "image_url", image_url: { url: image } }));
  return images.length ? [...images, { type: "text", text }] : text;
}

const wireMessage = (message) => ({
  role: message.role,
  content: wireContent(message),
  reasoning_content: message.reasoning,
  tool_call_id: message.answers,
  tool_calls: message.calls?.map(({ id, ...called }) => ({ id, type: "function", function: called })),
});

/** Many chat templates refuse turns that do not alternate, and calls without results. Stopped replies leave both. */
export function wireMessages(path) {
  const turns = [];
  path.forEach((message, index) => {
    const turn = { ...message, calls: path[index + 1]?.role === "tool" ? message.calls : undefined };
    const last = turns.at(-1);
    if (turn.role === "assistant" && !turn.content && !turn.calls && last?.role !== "tool") return;
    if (turn.role !== "user" || last?.role !== "user") return turns.push(turn);
    last.content = [last.content, turn.content].filter(Boolean).join("\n\n");
    last.attachments = [...(last.attachments ?? []), ...(turn.attachments ?? [])];
  });
  return turns.map(wireMessage);
}

function addDelta(reply, delta) {
  reply.content += delta.content ?? "";
  if (delta.reasoning_content) reply.reasoning = (reply.reasoning ?? "") + delta.reasoning_content;
  for (const { index, id, function: called } of delta.tool_calls ?? []) {
    const call = ((reply.calls ??= [])[index] ??= { id: "", name: "", arguments: "" });
    call.id ||= id ?? "";
    call.name += called?.name ?? "";
    call.arguments += called?.arguments ?? "";
  }
}

/** `started` is when the request was sent, if this page sent it. */
async function read(stream, reply, started, grew) {
  const decoder = new TextDecoder(); // a character can be split over tokens
  const from = reply.stream.offset;
  let wait = reply.stats?.wait;
  const model = () => server.models.find(({ id }) => id === reply.model);
  let wasUnloaded = !model()?.loaded;
  for await (const event of stream) {
    if (wasUnloaded) await checkAfresh(); // for the window that it was loaded with
    wasUnloaded = false;
    Object.assign(reply.stream, { id: event.id, offset: from + event.offset });
    const [choice] = event.choices;
    if (!choice) continue;
    wait ??= started ? performance.now() - started : event.timings?.prompt_ms;
    addDelta(reply, choice.delta);
    for (const { bytes, logprob, top_logprobs: top } of choice.logprobs?.content ?? []) {
      (reply.tokens ??= []).push({
        text: decoder.decode(Uint8Array.from(bytes), { stream: true }),
        p: Math.exp(logprob ?? -Infinity),
        top: top.map((other) => ({ text: other.token, p: Math.exp(other.logprob ?? -Infinity) })),
      });
    }
    if (event.timings) {
      const { predicted_per_second: speed, predicted_n: generated, cache_n: cached, prompt_n: computed } = event.timings;
      const window = model()?.window ?? 0;
      reply.stats = { speed, wait, prompt: cached + computed, cached, generated, window };
    }
    if (choice.finish_reason === "stop" && !reply.content.endsWith(reply.tokens?.at(-1)?.text)) reply.tokens?.pop(); // the end token
    if (choice.finish_reason) reply.finish = choice.finish_reason;
    grew();
  }
}

const streamOf = (reply) => `v1/stream?conv_id=${reply.id}`;

/** Streams into `reply`, calling `grew` after each event. Without a `body`, it goes on from where the reply is. */
export async function complete(body, reply, signal, grew) {
  const started = body && performance.now();
  const fields = { model: reply.model, stream: true, timings_per_token: true, reasoning_control: true };
  const rest = () => events(`${streamOf(reply)}&from=${reply.stream.offset}`, null, signal);
  let stream = body ? events("v1/chat/completions", { ...body, ...fields }, signal, { headers: { "X-Conversation-Id": reply.id } }) : rest();
  let lost = null;
  for (let tries = 0; !reply.finish; stream = rest()) {
    try {
      return await read(stream, reply, started, () => ((tries = 0), grew()));
    } catch (error) {
      if (error.status !== 0 || tries++ === RECONNECTIONS) throw lost && error.status === 404 ? lost : error;
      lost = error;
      await sleep(1000);
    }
  }
}

export const isKept = async (reply) => (await request("v1/streams/lookup", { conversation_ids: [reply.id] })).length > 0;

/** This is what frees the slot: a kept stream outlives its connection. Only the API `key` that began it can. */
export const cancel = (reply, key) => request(streamOf(reply), null, undefined, { method: "DELETE", key });

export const endReasoning = ({ model, stream }) => request("v1/chat/completions/control", { model, id: stream.id, action: "reasoning_end" });
