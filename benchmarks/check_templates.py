"""Has each of the engine's templates write calls, then parses them back and holds them against the grammar.
Then has each render the histories of `histories.py`.

python -m benchmarks.check_templates "$(python scripts/engine.py source)/models/templates"
"""

import json
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from benchmarks import histories
from slotwise.server.conversation import Conversation, Message, Tool, ToolCall
from slotwise.server.parsers.formats.generic import GENERIC
from slotwise.server.parsers.parts import CallArguments, CallStart, Reasoning, Text
from slotwise.server.templates.template import ChatTemplate
from slotwise.server.templates.tokenizer import PromptTokenizer

FORECAST = Tool(
    "get_forecast",
    "The weather in the coming days",
    {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where"},
            "days": {"type": "integer", "minimum": 1, "maximum": 9},
            "hourly": {"type": "boolean"},
            "options": {"type": "object", "properties": {"fields": {"type": "array", "items": {"type": "string"}}}},
            "unit": {"type": "string", "enum": ["celsius", "kelvin"]},
            "zip": {"type": "string"},
        },
        "required": ["city", "days"],
    },
)
GET = Tool("get")  # it has no parameters, and its name begins the other's
ARGUMENTS = {
    "city": "Zürich, {a} <b> 🦩",
    "days": 3,
    "hourly": True,
    "options": {"fields": ["rain", "wind"]},
    "unit": "kelvin",
    "zip": "8001",
}
QUESTION = Message("user", "ZQQUESTION")
ASKED = Conversation([QUESTION], tools=(FORECAST, GET))


class NoVocabulary:
    """With no special tokens, everything that a template writes is text."""

    special, end_tokens, bos, eos = {}, frozenset(), 0, 1

    def text(self, token):
        return ("<s>", "</s>")[token]

    def tokenize(self, text):
        return []


class _Bytes:
    tokens = [*(bytes([byte]) for byte in range(256)), b"\xff<end>"]
    eos_token_id, bos_token_id, special_token_ids = 256, None, [256]

    def __call__(self, text):
        return list(text.encode() if isinstance(text, str) else text)


BYTES = LLTokenizer(TokenizerWrapper(_Bytes()))


def load(source, **options):
    return ChatTemplate(source, PromptTokenizer(NoVocabulary(), source), **options)


def accepts(grammar, text):
    matcher = LLMatcher(BYTES, grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


def split(plan, pieces):
    """The reasoning, the text and the calls of a reply that arrives in these pieces."""
    splitter = plan.splitter()
    parts = [part for piece in pieces for part in splitter.feed(piece)] + splitter.finish()
    calls = [
        (start.name, "".join(p.text for p in parts if isinstance(p, CallArguments) and p.index == start.index))
        for start in parts
        if isinstance(start, CallStart)
    ]
    reasoning, text = ("".join(p.text for p in parts if isinstance(p, kind)) for kind in (Reasoning, Text))
    return reasoning, text, [(name, json.loads(arguments)) for name, arguments in calls]


def calling(calls):
    made = (ToolCall(f"call0000{n}", name, json.dumps(arguments)) for n, (name, arguments) in enumerate(calls))
    return Message("assistant", tool_calls=tuple(made))


def written(template, calls):
    """The template's own text for these calls."""
    return template.renderer(ASKED).written([QUESTION, calling(calls)], ASKED.tools)


def plan_for(template, conversation, schema=None):
    return template.reply_plan(conversation, template.render(conversation), schema)


def check(template, every_cut=True):
    """Raises AssertionError with the first thing that is wrong."""
    renderer = template.renderer(ASKED)
    calls = [(FORECAST.name, ARGUMENTS), (GET.name, {})][: 2 if renderer.calls.between else 1]
    assert FORECAST.description in template.render(ASKED), "the prompt does not describe the tools"
    results = [Message("tool", f"result {call.id}", tool_call_id=call.id) for call in calling(calls).tool_calls]
    history = template.render(replace(ASKED, messages=[QUESTION, calling(calls), *results]))
    assert all(result.content in history for result in results), "the prompt drops a result"

    text, plan = written(template, calls), plan_for(template, ASKED)
    assert ARGUMENTS["zip"] in history, "the prompt drops a call"
    thought = f"Hm.{plan.reasoning.close}" if plan.reasoning and plan.reasoning.already_open else ""
    reply, expected = thought + text, (thought and "Hm.", "", calls)
    halves = [(reply[:cut], reply[cut:]) for cut in range(len(reply) if every_cut else 1)]
    for pieces in (list(reply), *halves):
        assert split(plan, pieces) == expected, f"it parses as {split(plan, pieces)}"

    assert text.startswith(plan.triggers), "no trigger begins a call"
    required = plan_for(template, replace(ASKED, tool_choice="required"))
    for grammar in (plan.grammar, required.grammar):
        assert accepts(grammar, text), "the grammar rejects the template's own calls"
    for wrong in ({"days": "soon"}, {"days": 12}, {"unit": "miles"}, {"other": 1}):
        bad = written(template, [(FORECAST.name, {"city": "Oslo", "days": 3} | wrong)])
        assert not accepts(plan.grammar, bad), f"the grammar accepts {wrong}"
    assert not accepts(plan.grammar, written(template, [(FORECAST.name, {"city": "Oslo"})])), "days can be left out"


@cache
def chat_templates(folder):
    """By name. Those for speech synthesis take one text and no conversation."""
    paths = (path for path in sorted(Path(folder).glob("*.jinja")) if not path.stem.endswith("-tts"))
    return {path.stem: load(path.read_text(encoding="utf-8")) for path in paths}


def survey(folder, every_cut=True):
    """For each template that mentions tools: its name, the style of its calls, and what is wrong, if anything."""
    for name, template in chat_templates(folder).items():
        if "tool" not in template.source:
            continue
        calls = template.renderer(ASKED).calls
        try:
            check(template, every_cut)
            problem = "its own format is not recognised; it gets the generic one" if calls is GENERIC else ""
        except Exception as error:
            problem = str(error) or repr(error)
        yield name, calls.style.name, problem


def report_histories(folder):
    shapes, templates = histories.every_shape(), chat_templates(folder)
    grown = [(shape, tools) for shape in histories.COMMON if histories.previous(shape) for tools in (False, True)]
    whole, kept = [], []
    for name, template in templates.items():
        faults = dict(histories.faults(template, shapes))
        whole += [not fault for fault in faults.values()]
        kept += [histories.keeps_prefix(template, shape, tools) for shape, tools in grown]
        if wrong := [f"{shape}: {fault}" for shape, fault in faults.items() if fault]:
            print(f"{name:52} {len(wrong):4} histories fail, such as {wrong[0][:100]}")
    print(f"{sum(whole):,} of {len(whole):,} histories render with every text, under {len(templates)} templates")
    print(f"{sum(kept):,} of {len(kept):,} common histories keep the previous request's prefix")


if __name__ == "__main__":
    rows = list(survey(sys.argv[1]))
    for name, style, problem in rows:
        print(f"{name:52} {style:9} {problem or 'ok'}")
    print(f"{sum(not problem for *_, problem in rows)} of {len(rows)} round-trip in their own format")
    report_histories(sys.argv[1])
