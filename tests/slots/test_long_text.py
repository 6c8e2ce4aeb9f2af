import random
import re
from functools import partial

import pytest

from slotwise.slots.llama.models.long_text import LONGEST_RUN, MOST_SPECIAL, any_of, on_deep_stack, pieces_of


@pytest.mark.parametrize(("name", "characters"), [("falcon", "!"), ("deepseek-coder", "a中 ")])
def test_runs_that_overflow_an_ordinary_stack(vocabulary_of, name, characters):
    vocabulary = vocabulary_of(name)
    for text in (character * 100_000 for character in characters):
        assert b"".join(vocabulary.pieces[token] for token in vocabulary.tokenize(text)) == text.encode()


def test_a_cut_text_gets_its_special_tokens_once(vocabulary_of):
    vocabulary = vocabulary_of("bert-bge")
    text = f"one{' ' * (2 * LONGEST_RUN)}two"
    assert vocabulary.tokenize(text, add_special=True) == vocabulary.tokenize("one two", add_special=True)


def test_no_piece_is_long_or_holds_many_special_tokens():
    assert [len(piece) for piece in pieces_of("a " + "x" * (2 * LONGEST_RUN))] == [1, LONGEST_RUN, LONGEST_RUN, 1]
    pieces = list(pieces_of("<a>b" * 20_000, re.compile("<a>")))
    assert "".join(pieces) == "<a>b" * 20_000 and max(piece.count("<a>") for piece in pieces) == MOST_SPECIAL


def test_any_of_finds_the_longest():
    assert re.findall(any_of(["a", "ab", "abcd", "b.", "a"]), "abc abcd b. bx") == ["ab", "abcd", "b."]


@pytest.mark.parametrize("name", ["llama-spm", "phi-3", "qwen2", "bert-bge"])
@pytest.mark.parametrize("parse_special", [False, True])
def test_a_text_in_pieces_has_the_tokens_of_the_whole(vocabulary_of, name, parse_special):
    vocabulary = vocabulary_of(name)
    parts = [*list(vocabulary.special)[:5], " ", "\n", "a b", ".\n"]
    for text in ("".join(random.Random(0).choices(parts, k=3000)), "One, two words.\n" * 4500):
        whole = on_deep_stack(partial(vocabulary._call_engine, text.encode(), True, parse_special))
        assert vocabulary.tokenize(text, add_special=True, parse_special=parse_special) == whole
