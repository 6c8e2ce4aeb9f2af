import pytest

from slotwise.slots.llama.models.long_text import LONGEST_RUN, pieces_of


@pytest.mark.parametrize(("name", "characters"), [("falcon", "!"), ("deepseek-coder", "a中 ")])
def test_runs_that_overflow_an_ordinary_stack(vocabulary_of, name, characters):
    vocabulary = vocabulary_of(name)
    for text in (character * 100_000 for character in characters):
        assert b"".join(vocabulary.pieces[token] for token in vocabulary.tokenize(text)) == text.encode()


def test_a_cut_text_gets_its_special_tokens_once(vocabulary_of):
    vocabulary = vocabulary_of("bert-bge")
    text = f"one{' ' * (2 * LONGEST_RUN)}two"
    assert vocabulary.tokenize(text, add_special=True) == vocabulary.tokenize("one two", add_special=True)


def test_only_overlong_runs_are_cut():
    prose = f"{'x' * LONGEST_RUN} " * 3
    assert list(pieces_of(prose)) == [prose]
    assert [len(piece) for piece in pieces_of("a " + "x" * (2 * LONGEST_RUN + 1))] == [2 + LONGEST_RUN, LONGEST_RUN, 1]
