import json

import pytest

from slotwise.server.grammar.gbnf import gbnf_to_lark
from slotwise.slots.llama.grammars.compiler import Compiler, GrammarError
from slotwise.slots.llama.grammars.pattern_size import most_optional_parts
from slotwise.slots.llama.grammars.speller import Speller


def pattern(text):
    return "start: %json " + json.dumps({"properties": {"a": {"pattern": text}}})


def doubling(depth, leaf):
    rules = [f"r{n} ::= r{n + 1} r{n + 1}" for n in range(depth)]
    return gbnf_to_lark("\n".join(["root ::= r0", *rules, f"r{depth} ::= {leaf}"]), None)


@pytest.mark.parametrize(
    ("lark", "count"),
    [
        (pattern("^[0-9]" + "a?b*c{0,3}(d|)(|e)" * 100), 500),
        (pattern(r"(?:a)(?i:b)\?[?*]c+d{1,2}"), 0),
        (pattern("|".join(["words?"] * 10_000)), 100),
        ("start: %json " + json.dumps({"const": "?" * 99, "patternProperties": {"a?b?": {}}}), 2),
        (doubling(10, '"a"? ("b" | "") "?"'), 2048),
    ],
    ids=range(5),
)
def test_optional_parts_are_counted_however_they_are_written(lark, count):
    assert most_optional_parts(lark) == pytest.approx(count)


def test_a_grammar_that_would_exhaust_the_process_is_refused_and_the_next_compiles(vocabulary, monkeypatch):
    compiler = Compiler(vocabulary, Speller(vocabulary, frozenset()))
    with pytest.raises(GrammarError, match="optional parts"):
        compiler.compile(pattern("^[0-9][0-9]" + "a?b?" * 50_000))
    monkeypatch.setattr("slotwise.slots.llama.grammars.compiler._COMPILE_SECONDS", 0.2)
    with pytest.raises(GrammarError, match="too large"):
        compiler.compile(doubling(60, "[a-z]"))
    assert compiler.compile('start: "yes"').compute_ff_bytes() == b"yes"
