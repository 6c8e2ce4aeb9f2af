"""Drives the grammars of each call style directly, on a vocabulary of bytes."""

import json
from dataclasses import replace

from benchmarks.check_templates import ASKED, BYTES, split
from slotwise.server.conversation import Tool
from slotwise.server.grammar.arguments import spelled_key
from slotwise.server.grammar.normal.shapes import kind_of
from slotwise.server.parsers.formats.calls import ID, NAME, NUMBER
from slotwise.server.parsers.formats.tagged import Tagged
from slotwise.slots.llama.grammars.trial import start_matcher

QWEN, CODER, GEMMA, LFM = "Qwen-Qwen2.5-7B-Instruct", "Qwen3-Coder", "google-gemma-4-31B-it", "LFM2.5-VL"
STYLES = [QWEN, CODER, GEMMA, LFM, "openai-gpt-oss-120b", "deepseek-ai-DeepSeek-V3.2"]
_ENDINGS = ["</parameter>", "</arg_value>", '<|"|>', "</｜DSML｜parameter>", "\n</function>"]  # noqa: RUF001
_CLOSERS = [256, *b"\"'}]):=,<>\n"]


class Forced:
    """One call that must be made to one tool."""

    def __init__(self, template, schema, strict=False, name="f"):
        conversation = replace(ASKED, tools=(Tool(name, "", schema, strict),), named_tool=name, thinking=False)
        self.plan = template.reply_plan(conversation, "")
        self._name, self._calls = name, template.renderer(ASKED).calls
        self._matcher = start_matcher(BYTES, self.plan.grammar)

    def allows(self, arguments):
        frame = self._calls.firsts[0].replace(NAME, self._name)
        text = (frame + self._written(arguments) + self._calls.last).replace(ID, "a").replace(NUMBER, "0")
        matcher, tokens = self._matcher.deep_copy(), list(text.encode())
        taken = matcher.try_consume_tokens(tokens)
        assert not matcher.is_error(), matcher.get_error()
        return taken == len(tokens) and matcher.is_accepting()

    def _written(self, arguments):
        style = self._calls.style
        if isinstance(style, Tagged):
            return "".join(
                style.open
                + key
                + style.middles[kind_of(value)]
                + (value if isinstance(value, str) else _json(value))
                + style.close
                for key, value in arguments.items()
            )
        if style.name == "pythonic":
            return ", ".join(f"{spelled_key(key, chr(34))}={_json(value)}" for key, value in arguments.items())
        return _gemma(arguments)[1:-1] if style.name == "Gemma" else _json(arguments)

    def wander(self, rng, longest=600):
        """The arguments of a random call, from a writer that is fond of endings. None if it runs on for too long."""
        matcher, text = self._matcher.deep_copy(), bytearray()
        while len(text) < longest:
            chosen = list(matcher.compute_ff_bytes() or rng.choice(_ENDINGS).encode())
            if matcher.validate_tokens(chosen) < len(chosen) or rng.random() < 0.5:
                mask = matcher.compute_logit_bias()
                assert not matcher.is_error(), (bytes(text), matcher.get_error())
                closers, plain = ([token for token in group if mask[token]] for group in (_CLOSERS, b"ab12 .-{[tn"))
                pool = rng.choice([closers, closers, plain, plain, []]) or [t for t in range(257) if mask[t]]
                chosen = [rng.choice(pool)]
            if chosen == [256]:
                _, prose, [(name, arguments)] = split(self.plan, [text.decode()])
                assert (prose, name) == ("", self._name)
                return arguments
            matcher.consume_tokens(chosen)
            text += bytes(chosen)
        return None


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _gemma(value):
    quote = '<|"|>'
    if isinstance(value, dict):
        return "{" + ",".join(f"{spelled_key(key, quote)}:{_gemma(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_gemma, value)) + "]"
    return quote + value + quote if isinstance(value, str) else json.dumps(value)
