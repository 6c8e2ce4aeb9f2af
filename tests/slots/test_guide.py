"""The sampler under a guide, driven by logits that try to write a given text."""

import numpy as np
import pytest

from slotwise.slots.llama.grammars.compiler import Compiler
from slotwise.slots.llama.grammars.guide import Grammar, Guide, Thinking
from slotwise.slots.llama.grammars.speller import Speller
from slotwise.slots.llama.sampling.sampler import ChainSampler
from slotwise.slots.sampling import Sampling

THINK = Thinking(b"<think>", b"</think>")
OPEN = Thinking(b"<think>", b"</think>", already_open=True)
OPENER = 'start: OPEN\nOPEN: "<think>" /(?s:.*)/'
YES_NO = 'start: "yes" | "no"'
MARKER = "<jupyter_code>"  # a control token of the test model


@pytest.fixture(scope="module")
def write(vocabulary):
    speller = Speller(vocabulary, frozenset([MARKER]))
    compiler = Compiler(vocabulary, speller)

    def write(wishes, lark=None, triggers=(), thinking=None, logprobs=None):
        """What each call returned. The model wants each piece in `wishes` in turn; failing that, to end."""
        opener = compiler.compile(OPENER) if thinking and not triggers else None
        grammar = lark and Grammar(compiler.tokenizer, compiler.compile(lark), triggers, opener)
        guide = Guide(speller, vocabulary.end_tokens, grammar, thinking)
        sampler = ChainSampler(Sampling(temperature=0), vocabulary, [], 512, logprobs, guide=guide)
        wanted = [vocabulary.pieces.index(wish if isinstance(wish, bytes) else wish.encode()) for wish in wishes]
        opening, steps = sampler.opening(), []
        while not steps or steps[-1][-1].token not in vocabulary.end_tokens:
            logits = np.zeros(vocabulary.size, np.float32)
            logits[[vocabulary.eos, vocabulary.pieces.index(b"no")]] = 5, 2
            logits[wanted[len(steps) : len(steps) + 1]] = 9
            steps.append(sampler.sample(logits))
            assert len(steps) < 50
        assert not opening or opening == tuple(sample.token for sample in steps[0])
        return b"".join(speller.pieces[sample.token] for samples in steps for sample in samples).decode(), steps

    return write


def test_forced_text_and_the_end_come_with_the_choice(write):
    text, steps = write([" yes"] * 2, 'start: "The answer is " ("yes" | "no") ", and that is all."')
    assert (text, len(steps)) == ("The answer is yes, and that is all.", 2)


def test_forced_tokens_have_real_logprobs(write):
    lark = 'start: "one two three"'
    text, steps = write(["one", " six"], lark, logprobs=1)
    assert (text, [len(samples) for samples in steps]) == ("one two three", [1] * 4)
    assert [sample.token for (sample,) in steps] == [sample.token for sample in write([], lark)[1][0]]
    assert steps[0][0].logprobs.values[0] == pytest.approx(steps[1][0].logprobs.values[0] + 9, abs=1e-3)


def test_a_marker_is_forced_as_its_token_and_other_control_text_is_not(write, vocabulary):
    text, (samples,) = write([], f'start: "a{MARKER}<|im_end|><reponame>"')
    assert text == f"a{MARKER}<|im_end|><reponame>"
    control = {token.id for token in vocabulary.special.values()}
    assert [sample.token for sample in samples if sample.token in control] == [
        vocabulary.special[MARKER].id,
        vocabulary.eos,
    ]


def test_a_lazy_grammar_starts_at_its_trigger(write):
    lark = 'start: "<call>" ("yes" | "no")'
    assert write(["Hi", " <", "call"], lark, (b"<call>",))[0] == "Hi <call"
    assert write(["Hi", " <", "call", ">", "maybe"], lark, (b"<call>",))[0] == "Hi <call>no"


def test_a_token_that_runs_past_a_trigger_must_suit_the_grammar(write):
    assert write(["<", "call", ">>"], 'start: "<call>no"', (b"<call>",))[0] == "<call"
    assert write(["<", "call", ">>"], 'start: "<call>>no"', (b"<call>",))[0] == "<call>>no"


def test_reasoning_is_free_and_the_answer_is_not(write):
    thought = ["<", "think", ">", "maybe", "</", "think", ">", "maybe"]
    assert write(thought, YES_NO, thinking=THINK)[0] == "<think>maybe</think>no"
    assert write(thought[3:], YES_NO, thinking=OPEN)[0] == "maybe</think>no"
    assert write(["maybe"], YES_NO, thinking=THINK)[0] == "no"
    assert write(["<", "b"], 'start: "<b>"', thinking=THINK)[0] == "<b>"


def test_a_trigger_inside_reasoning_is_only_text(write):
    wishes = ["<", "call", ">", "maybe", "</", "think", ">", "Hi"]
    assert write(wishes, 'start: "<call>no"', (b"<call>",), OPEN)[0] == "<call>maybe</think>Hi"


def test_a_reply_that_owes_an_answer_cannot_end_while_reasoning(write):
    thinking = Thinking(b"<think>", b"</think>", True, 2, b"</think>")
    assert write([], YES_NO, thinking=thinking)[0] == "nono</think>no"


@pytest.mark.parametrize(
    ("budget", "wishes", "text"),
    [
        (0, ["a", "b"], "Time.</think>b"),
        (2, ["a", "b", "c"], "abTime.</think>c"),
        (1, [b"\xc3", b"\xa9", "c"], "éTime.</think>c"),
    ],
)
def test_the_reasoning_budget(write, budget, wishes, text):
    assert write(wishes, thinking=Thinking(b"<think>", b"</think>", True, budget, b"Time.</think>"))[0] == text
