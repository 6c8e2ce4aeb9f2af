// Messages to /v1/chat/completions, and its stream into a message.

import { events } from "../api.js";

function wireContent({ content, attachments = [] }) {
  const files = attachments.filter((each) => !each.image).map(({ name, text = "" }) => `File: ${name}\n\n${text}`);
  const text = [...files, content].filter(Boolean).join("\n\n");
  const images = attachments.filter((each) => each.image).map(({ image }) => ({ type: "image_url", image_url: { url: image } }));
  return images.length ? [...images, { type: "text", text }] : text;
}

export const wireMessage = (message) => ({
  role: message.role,
  content: wireContent(message),
  reasoning_content: message.reasoning,
  tool_call_id: message.answers,
  tool_calls: message.calls?.map(({ id, ...called }) => ({ id, type: "function", function: called })),
});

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

/** Streams into `reply`, calling `grew` after each event. */
export async function complete(body, reply, window, signal, grew) {
  const started = performance.now();
  const decoder = new TextDecoder(); // a character can be split over tokens
  let wait;
  for await (const event of events("v1/chat/completions", { ...body, stream: true, timings_per_token: true }, signal)) {
    const [choice] = event.choices;
    if (!choice) continue;
    wait ??= performance.now() - started;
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
      reply.stats = { speed, wait, prompt: cached + computed, cached, generated, window };
    }
    if (choice.finish_reason === "stop" && !reply.content.endsWith(reply.tokens?.at(-1)?.text)) reply.tokens?.pop(); // the end token
    if (choice.finish_reason) reply.finish = choice.finish_reason;
    grew();
  }
}
