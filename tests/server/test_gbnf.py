import pytest

from slotwise.server.errors import RequestError
from slotwise.server.grammar.gbnf import gbnf_to_lark
from slotwise.slots.llama.grammars.compiler import Compiler
from slotwise.slots.llama.grammars.speller import Speller


@pytest.fixture(scope="module")
def compiler(vocabulary):
    return Compiler(vocabulary, Speller(vocabulary, frozenset()))


def matches(compiler, grammar, text):
    matcher = compiler.compile(gbnf_to_lark(grammar, {"<reponame>": 3}.get)).deep_copy()
    tokens = compiler.tokenizer.tokenize_str(text) if isinstance(text, str) else text
    return matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()


@pytest.mark.parametrize("recursion", ["", '\nunused ::= "(" unused ")" | "x"'])
@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        ('root ::= word "s"\nword ::= [a-z]+', "cats", "cat"),
        ('root ::= ("a" | "ab") "bc"', "abc", "ac"),
        (r'root ::= "\u00e9\x41\U0001F9A9\"\\/#\n"', 'éA🦩"\\/#\n', "éA"),
        (r"root ::= [^\]a-c-]{2,3} [&&~^-]", "xy&", "x-&"),
        ("root ::= .{3}", "a\n鬱", "ab"),
        ('root ::= # why\n  ( "a"\n  "b" )+? |\n  "c"\n', "", "abc"),
        ('root ::= Root start\nRoot ::= "a"{2,}\nstart ::= | "b"', "aaa", "ab"),
    ],
)
def test_a_grammar_means_what_it_does_in_llama_cpp(compiler, recursion, grammar, good, bad):
    assert matches(compiler, grammar + recursion, good)
    assert not matches(compiler, grammar + recursion, bad)


def test_tokens(compiler):
    grammar = "root ::= <reponame> !<[3,5-9]>* <[5]>"
    assert matches(compiler, grammar, [3, 500, 5])
    assert not matches(compiler, grammar, [3, 6, 5])


def test_the_grammars_that_llama_cpp_ships(compiler, engine_source):
    grammars = {path.stem: path.read_text() for path in (engine_source / "grammars").glob("*.gbnf")}
    assert not any(matches(compiler, grammar, "\x01") for grammar in grammars.values())
    assert matches(compiler, grammars["json"], '{"a": [1, -2.5e3, "x\\n"], "b": {}}')
    assert matches(compiler, grammars["c"], "int f(int a){return a+1;}")


@pytest.mark.parametrize(
    ("grammar", "cause"),
    [
        ('other ::= "a"', "'root' is not defined"),
        ("root ::= other", "'other' is not defined"),
        ('root ::= "a"\nb ::= ("a"', r"'\)' is missing on line 2"),
        ('root ::= "a")', r"unexpected '\)'"),
        ('root ::= "a', "unexpected '\"'"),
        ("root ::= *", "nothing to repeat"),
        (r'root ::= "\q"', "unknown escape"),
        ("root ::= <nope>", "not one token"),
        ('"a"', "unexpected"),
    ],
)
def test_faults_are_named(grammar, cause):
    with pytest.raises(RequestError, match=cause):
        gbnf_to_lark(grammar, {}.get)
