"""Generating text: the one task behind chat and completions in every dialect."""

import secrets
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import replace
from functools import partial

from slotwise.server.conversation import Conversation
from slotwise.server.errors import RequestError
from slotwise.server.parsers.parts import Part, Text
from slotwise.server.parsers.splitter import ReplySplitter
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.constraints import Constraints
from slotwise.server.tasks.options import Options
from slotwise.server.tasks.output_log import OutputLog
from slotwise.server.tasks.overflow import overflow
from slotwise.server.tasks.prompts import Prompt, RawPrompt, chat_length, chat_prompt, raw_prompt
from slotwise.server.tasks.replies import Delta, Event, Reply, whole_reply
from slotwise.server.tasks.sampling import sampling_of
from slotwise.server.tasks.truncation import without_middle, without_oldest_turns
from slotwise.server.templates.reply_plan import ReplyPlan
from slotwise.slots import request as scheduled
from slotwise.slots.abandonment import stop_if_abandoned
from slotwise.slots.client import scope_of
from slotwise.slots.llama.grammars.compiler import GrammarError
from slotwise.slots.llama.sampling.late import LateSampler
from slotwise.slots.llama.sampling.sampler import ChainSampler, SharedParts
from slotwise.slots.request import (
    ContextShift,
    Finished,
    Generate,
    LogprobQuery,
    Output,
    Prefilled,
    Request,
    SamplingError,
    Usage,
)
from slotwise.slots.sampling import Sampling

__all__ = [
    "Delta",
    "Event",
    "Generation",
    "Options",
    "Reply",
    "chat",
    "complete",
    "count_tokens",
    "refuse_unless_generating",
]

MAX_CHOICES = 1024  # prompts times n
MAX_LOGPROBS = 1_000_000  # that one request may gather: tokens, times alternatives, times choices


def refuse_unless_generating(runtime: Runtime) -> None:
    if runtime.purpose.generates:
        return
    if runtime.purpose.decision_type:
        message = "This model is a decision model without text generation, use /v1/systemone"
    else:
        message = "This server does not support text generation: its model serves embeddings or reranking"
    raise RequestError(message, 501, "not_supported_error")


@contextmanager
def _blaming_the_request() -> Iterator[None]:
    try:
        yield
    except GrammarError as error:
        raise RequestError(f"the reply cannot go on under its schema or grammar: {error}") from None
    except SamplingError as error:
        raise RequestError(str(error)) from None


def _check_choices(count: int) -> None:
    if count > MAX_CHOICES:
        raise RequestError(f"{count} choices were asked for; the limit is {MAX_CHOICES}", field="n")


def _check_prompt_logprobs(tokens: int, options: Options) -> None:
    if (count := tokens * options.n * max(1, options.logprobs or 0)) > MAX_LOGPROBS:
        raise RequestError(
            f"the prompt would get {count:,} log-probabilities; the limit is {MAX_LOGPROBS:,}", field="logprobs"
        )


def _no_longer_than(request: Request, tokens: int) -> Request:
    assert isinstance(request.goal, Generate)
    limit = request.goal.max_tokens
    return replace(request, goal=replace(request.goal, max_tokens=tokens if limit is None else min(limit, tokens)))


class Generation:
    """The replies to one request, `n` for each prompt. Nothing is computed until the events are read."""

    def __init__(
        self, runtime: Runtime, prompts: list[Prompt], options: Options, conversation: Conversation | None = None
    ) -> None:
        """With a `conversation`, the one prompt is its rendering. This may compile a grammar, which takes time."""
        refuse_unless_generating(runtime)
        self.id = secrets.token_hex(12)
        self.owner = options.owner
        self.usages: list[Usage] = []  # one for each choice, once it is submitted
        self.output = OutputLog()  # written only if it must outlive its connection
        self.runtime = runtime
        self._samplers: list[LateSampler] = []
        self.options = options
        _check_choices(len(prompts) * options.n)
        if options.truncate and options.context_shift:
            prompts = [without_middle(runtime, prompt, self._shift(prompt).keep, options) for prompt in prompts]
        for prompt in prompts:
            if len(prompt.tokens) == 0:
                raise RequestError("the prompt is empty", field="prompt")
            if len(prompt.tokens) >= runtime.limits.window:
                raise overflow(runtime, len(prompt.tokens))
        if options.prompt_logprobs:
            _check_prompt_logprobs(sum(len(prompt.tokens) for prompt in prompts), options)
        self.sampling = sampling_of(runtime, options)
        constraints = runtime.service(Constraints)
        self._plan: ReplyPlan | None = None
        if conversation is None:
            self._new_guide = constraints.for_text(options)
        else:
            self._plan, self._new_guide = constraints.for_chat(conversation, prompts[0].text, options)
        self._pieces = constraints.speller.pieces if self._plan or self._new_guide else runtime.vocabulary.plain_pieces
        self._shared = SharedParts(self.sampling, runtime.vocabulary, runtime.limits.window)
        self._opening: tuple[int, ...] = ()
        with _blaming_the_request():
            self.requests = [request for prompt in prompts for request in self._requests(prompt)]

    async def events(self) -> AsyncGenerator[list[Event], None]:
        """Events as they happen. Closing the generator cancels the work."""
        splitters = [self._plan.splitter() if self._plan else None for _ in self.requests]
        with _blaming_the_request(), self.runtime.scheduler.submit(self.requests) as submission:
            self.usages += submission.usages
            yield []  # from here on, the request cannot be refused
            async for events in submission:
                for event in events:
                    if isinstance(event, Finished):
                        self._samplers[event.index].release()
                yield list(_split(events, splitters))

    async def replies(self) -> list[Reply]:
        if self.options.logprobs is not None:  # they are all held until the end
            most = max(1, MAX_LOGPROBS // (len(self.requests) * max(1, self.options.logprobs)))
            self.requests = [_no_longer_than(request, most) for request in self.requests]
        prefills: dict[int, Prefilled] = {}
        deltas: list[list[Delta]] = [[] for _ in self.requests]
        replies: dict[int, Reply] = {}
        async with aclosing(self.events()) as batches:
            async for events in batches:
                for event in events:
                    if isinstance(event, Prefilled):
                        prefills[event.index] = event
                    elif isinstance(event, Delta):
                        deltas[event.index].append(event)
                    elif isinstance(event, Finished):
                        replies[event.index] = whole_reply(prefills[event.index], deltas[event.index], event)
        return [replies[index] for index in range(len(self.requests))]

    def end_reasoning(self) -> None:
        """Close the reasoning of every choice, as a spent budget does. Raises RequestError if that cannot be done."""
        if not self.options.reasoning_control:
            raise RequestError("the request did not set reasoning_control")
        if not any([sampler.end_reasoning() for sampler in self._samplers]):  # noqa: C419 (each must be told)
            raise RequestError("the reply is not reasoning")

    def _requests(self, prompt: Prompt) -> list[Request]:
        stop_if_abandoned()
        scored = prompt.tokens.tokens[1:] if self.options.prompt_logprobs else ()
        queries = [LogprobQuery(index, (token,), self.options.logprobs or 0) for index, token in enumerate(scored)]
        return [self._request(prompt, queries, choice) for choice in range(self.options.n)]

    def _sampler(self, prompt: Prompt, sampling: Sampling) -> LateSampler:
        runtime, options = self.runtime, self.options
        arguments = (runtime.vocabulary, prompt.tokens.tokens, runtime.limits.window, options.logprobs)
        make = partial(ChainSampler, sampling, *arguments, options.post_sampling_probs, shared=self._shared)
        self._samplers.append(sampler := LateSampler(make, self._new_guide))
        if len(self._samplers) == 1:  # built now, so that a fault is known before any reply begins
            self._opening = sampler.build().opening()
        return sampler

    def _request(self, prompt: Prompt, queries: Sequence[LogprobQuery], choice: int) -> Request:
        runtime, options, settings = self.runtime, self.options, self.runtime.settings
        vocabulary, sampling = runtime.vocabulary, self.sampling
        if sampling.seed != -1:
            sampling = replace(sampling, seed=sampling.seed + choice)
        sampler = self._sampler(prompt, sampling)
        limit = settings.n_predict if options.max_tokens is None else options.max_tokens
        shifts = settings.context_shift if options.context_shift is None else options.context_shift
        goal = Generate(
            sampler,
            pieces=vocabulary.pieces if settings.special else self._pieces,
            end_tokens=vocabulary.end_tokens,
            max_tokens=None if limit < 0 else limit,
            stop=(tuple(options.stop) or settings.stop) + (runtime.template.stop_words if self._plan else ()),
            shift=self._shift(prompt) if shifts else None,
            sampling=sampling,
            min_indent=options.n_indent,
            line_deadline=options.t_max_predict_ms / 1000 if options.t_max_predict_ms > 0 else None,
            opening=self._opening,
        )
        reuse = settings.cache_prompt if options.cache_prompt is None else options.cache_prompt
        return Request(
            prompt.tokens,
            goal,
            queries,
            scope=scope_of(options.owner, options.cache_salt),
            reuse_cache=reuse,
            checkpoints=prompt.checkpoints,
            history=prompt.history,
            adapters=None if options.lora is None else runtime.adapter_scales(options.lora),
            slot=None if options.id_slot < 0 else options.id_slot,
            cache_reuse=options.cache_reuse,
            priority=options.priority,
            reports_progress=options.return_progress,
        )

    def _shift(self, prompt: Prompt) -> ContextShift:
        keep = self.runtime.settings.keep if self.options.n_keep is None else self.options.n_keep
        bos = int(self.runtime.vocabulary.adds_bos)
        if keep is None:
            return ContextShift(max(prompt.preamble, bos), self.options.n_discard)
        return ContextShift(len(prompt.tokens) if keep < 0 else keep + bos, self.options.n_discard)


def _split(events: Iterable[scheduled.Event], splitters: Sequence[ReplySplitter | None]) -> Iterator[Event]:
    for event in events:
        splitter = splitters[event.index]
        if isinstance(event, Output):
            parts: list[Part] = splitter.feed(event.text) if splitter else [Text(event.text)]
            yield Delta(event.index, parts, event.samples)
            continue
        if isinstance(event, Finished) and splitter and (held := splitter.finish()):
            yield Delta(event.index, held, [])
        yield event


async def count_tokens(runtime: Runtime, conversation: Conversation) -> int:
    return await runtime.prepare(chat_length, runtime, conversation)


async def chat(runtime: Runtime, conversation: Conversation, options: Options) -> Generation:
    refuse_unless_generating(runtime)
    return await runtime.prepare(_chat_generation, runtime, conversation, options)


def _chat_generation(runtime: Runtime, conversation: Conversation, options: Options) -> Generation:
    if options.truncate:
        conversation, prompt = without_oldest_turns(runtime, conversation, options)
    else:
        prompt = chat_prompt(runtime, conversation, bool(options.context_shift))
    return Generation(runtime, [prompt], options, conversation)


async def complete(runtime: Runtime, prompts: Sequence[RawPrompt], options: Options) -> Generation:
    refuse_unless_generating(runtime)
    _check_choices(len(prompts) * options.n)
    return await runtime.prepare(lambda: Generation(runtime, [raw_prompt(runtime, p) for p in prompts], options))
