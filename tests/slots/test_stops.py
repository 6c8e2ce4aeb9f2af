import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.slots.request import SampledToken
from slotwise.slots.stops import ReplyText


def stream(pieces, stops=()):
    """The text released after each piece, and the indices of the samples that went with it."""
    reply, texts, samples = ReplyText(stops), [], []
    for index, piece in enumerate(pieces):
        reply.add(SampledToken(index), piece)
        last = index == len(pieces) - 1 or reply.stop_string is not None
        text, released = reply.take(final=last)
        texts.append(text)
        samples += [sample.token for sample in released]
        if last:
            return texts, samples


WORDS = [b"one", b" two", b" three", b" four"]


@pytest.mark.parametrize(
    ("stops", "texts", "samples"),
    [
        (["two three"], ["one", " ", ""], [0, 1]),
        (["four five"], ["one", " two", " three", " four"], [0, 1, 2, 3]),
        (["three", "two"], ["one", " "], [0, 1]),
        ([" two three"], ["one", "", ""], [0]),
        (["two four"], ["one", " ", "two three", " four"], [0, 1, 2, 3]),
    ],
)
def test_stop_strings(stops, texts, samples):
    assert stream(WORDS, stops) == (texts, samples)


def test_characters_split_over_tokens_come_out_whole():
    data = [bytes([byte]) for byte in "鬱蒼🦩ё".encode()]
    assert [text for text in stream(data)[0] if text] == list("鬱蒼🦩ё")
    assert "".join(stream(data[:8])[0]) == "鬱蒼"


@given(st.text("abé", min_size=1), st.lists(st.text("abé", min_size=1, max_size=4), max_size=3))
def test_the_reply_ends_before_the_first_stop_to_be_completed(text, stops):
    expected = text
    for end in range(len(text) + 1):
        if found := [text[:end].find(stop) for stop in stops if stop in text[:end]]:
            expected = text[: min(found)]
            break
    assert "".join(stream([bytes([byte]) for byte in text.encode()], stops)[0]) == expected
