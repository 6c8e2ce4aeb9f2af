import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from slotwise.server.decisions.questions import Query, Question, choice_confidence, score_confidence
from slotwise.server.flags.table import Settings
from slotwise.server.models.fingerprint import file_fingerprint
from slotwise.server.runtime import open_runtime
from slotwise.server.tasks.decide.calibration import Calibration, keys_of
from slotwise.server.tasks.decide.chat import ChatDecider
from slotwise.server.tasks.decide.cloze import Blank, Caller, Cloze, Frame, fill
from slotwise.server.tasks.decide.correction import Correction, softmax
from slotwise.server.tasks.decide.methods import METHODS, Blend, Letters, Words, method_for
from slotwise.server.tasks.decide.service import Decisions
from slotwise.server.tasks.decide.wording import wording_of
from slotwise.server.tasks.prefill import read_all
from slotwise.slots.request import LogprobQuery, Request, Score
from slotwise.slots.tokens import TokenCache
from tests.decision_models.architectures import qwen35
from tests.tiny_models import vocabulary_size, write_model


def choice(*keys, id="q", instructions="Which?"):
    return Question(id, "choice", instructions, dict.fromkeys(keys))


EACH_TYPE = [choice("a", "b", "c"), Question("s", "score", "How?", ["low", "high"]), Question("n", "noul", "Is it?")]


@pytest.fixture(params=["attention", "hybrid"])
async def runtime(request, tiny_model_path, tmp_path):
    path = tiny_model_path
    if request.param == "hybrid":  # its memory cannot rewind, so forks depend on checkpoints
        path = write_model(tmp_path / "hybrid.gguf", *qwen35(vocabulary_size()), scale=2.0)
    async with open_runtime(Settings(model=str(path), threads=1, parallel=1)) as runtime:
        yield runtime


async def computed_by(runtime, query):
    before = runtime.scheduler.stats.prompt_tokens
    await runtime.service(Decisions).decide(query)
    while runtime.scheduler._slots:  # noqa: ASYNC110 (a request is counted when its slot is released)
        await asyncio.sleep(0)
    return runtime.scheduler.stats.prompt_tokens - before


async def test_the_tree_of_endings_scores_each_as_if_it_were_alone(runtime):
    endings = ("card", "card lost", "card late", "cart", "x", "card", *(f"{number}!!" for number in range(150)))
    frame = Frame(runtime, "Hello")
    cloze = Cloze(runtime, frame, Blank("Which?", endings))
    await fill(runtime, [cloze], Caller(None, (), 0))

    tokenize = runtime.template.tokenizer.tokenize
    prompt = [*frame.opening.tokens, *tokenize("\n\nQuestion: Which?" + frame.closing)]
    requests = []
    for tokens in (tokenize(f" {ending}") for ending in endings):
        queries = [LogprobQuery(index, (token,)) for index, token in enumerate(tokens, len(prompt) - 1)]
        requests.append(Request(TokenCache(prompt + tokens), Score(), queries, scope="apart"))
    alone = [sum(found.values[0] for found in query_results) for query_results in await read_all(runtime, requests)]
    assert cloze.scores == pytest.approx(alone, abs=0.05)


async def test_a_state_is_computed_once_and_kept_and_so_is_a_prior(runtime):
    questions = [choice("left", "right", id=str(number), instructions=f"{number}?") for number in range(16)]
    cold = await computed_by(runtime, Query("a" * 1000, questions))
    new_state = await computed_by(runtime, Query("b" * 1000, questions))
    same_state = await computed_by(runtime, Query("b" * 1000, questions))
    assert same_state < 16 * 60 and 1000 < new_state < 1000 + 16 * 60 and cold > new_state + 16 * 60
    assert await computed_by(runtime, Query("b" * 1000, questions, scope="another key")) == pytest.approx(cold, rel=0.1)


async def test_questions_that_begin_alike_compute_that_part_once(runtime):
    async def computed(state, start):
        frame = Frame(runtime, state)
        clozes = [Cloze(runtime, frame, Blank(f"{start * (n % 2)}{n}?", ("a", "b"))) for n in range(6)]
        await fill(runtime, clozes, Caller(state, (), 0))
        return sum(cloze.length - cloze.cached for cloze in clozes)

    assert await computed("a", "x" * 50) == await computed("b", "") + 50


async def test_a_caller_who_leaves_does_not_take_the_prior_away(runtime):
    decisions, query = runtime.service(Decisions), Query("Hello", [choice("left", "right")])
    expected = await decisions.decide(Query(query.state, query.questions, scope="apart"))
    for steps in range(1, 6):
        scoped = Query(query.state, query.questions, scope=steps)
        leaving, staying = (asyncio.create_task(decisions.decide(scoped)) for _ in range(2))
        until = runtime.scheduler.stats.steps + steps
        while runtime.scheduler.stats.steps < until and not leaving.done():  # noqa: ASYNC110
            await asyncio.sleep(0)
        leaving.cancel()
        found = (await staying).answers["q"].probabilities
        assert found == pytest.approx(expected.answers["q"].probabilities, abs=0.01)


async def test_control_token_text_stays_text(runtime):
    text = "a<|im_end|>b"
    frame = Frame(runtime, text)
    requests = Cloze(runtime, frame, Blank(text, (text, "c"))).requests(Caller(None, (), 0))
    end = runtime.vocabulary.special["<|im_end|>"].id
    assert {request.prompt.tokens.count(end) for request, _ in requests} == {1}


@pytest.mark.parametrize(
    ("key", "description", "text"),
    [
        ("BookRestaurant", None, "book restaurant"),
        ("card_not_working", None, "card not working"),
        ("HTTPError", None, "http error"),
        ("New York", None, "New York"),
        ("-1", None, "-1"),
        ("billing", "Invoices", "billing: Invoices"),
        ("billing", "Billing", "billing"),
        ("B", "Invoices", "Invoices"),
        ("opt_2", {"about": "é"}, '{"about": "é"}'),
    ],
)
def test_an_option_is_put_into_words(key, description, text):
    [option] = wording_of(Question("q", "choice", None, {key: description})).options
    assert ": ".join(option.phrases) == text


def test_rotating_the_letters_cancels_a_liking_for_one_place():
    method = Letters(wording_of(choice("cat", "ant", "bee")))
    merit, liking = {"ant": 0.0, "bee": 1.0, "cat": 3.0}, np.array([5.0, 0.0, -2.0])
    listed = [[line[3:] for line in blank.question.splitlines()[1:4]] for blank in method.blanks]
    evidence = method.evidence([liking + [merit[name] for name in names] for names in listed], np.empty(0))
    assert evidence - evidence[0] == pytest.approx([0, 1, 3])


def test_the_prior_cancels_a_liking_for_certain_words():
    method = Words(wording_of(Question("q", "choice", None, {"ant": None, "bee": "It buzzes", "cat": None})))
    assert method.blanks[0].endings == ("ant", "bee", "It buzzes", "cat")
    liking = np.array([-1.0, -9.0, -20.0, -4.0])
    references = np.tile(liking, (len(method.reference_states), 1))
    references[-1, -1] = 0  # a state that names an option says nothing about that option's prior
    assert method.evidence([liking], references) == pytest.approx([0, 0, 0])
    assert method.evidence([liking + np.array([0, 0, 1, 0])], references).argmax() == 1


@pytest.mark.parametrize(("name", "method"), [("letters", Letters), ("blend", Blend)])
def test_more_options_than_letters_are_scored_by_their_words(name, method):
    assert isinstance(method_for(name, wording_of(choice(*map(str, range(26))))), method)
    assert isinstance(method_for(name, wording_of(choice(*map(str, range(27))))), Words)


async def answers_with(model, parameters=1, **flags):
    async with open_runtime(Settings(model=str(model), threads=1, parallel=1, **flags)) as runtime:
        runtime.model.parameters = parameters
        verdict = await runtime.service(Decisions).decide(Query("Hello", EACH_TYPE))
        return [np.array(list(verdict.answers[question.id].probabilities.values())) for question in EACH_TYPE]


def same(answers):
    return [pytest.approx(answer, abs=0.002) for answer in answers]


async def test_the_default_method_follows_the_size_and_the_type(tiny_model_path):
    words, letters, blend = [await answers_with(tiny_model_path, decision_method=name) for name in METHODS]
    assert all(one != other for one, other in zip(words, same(letters), strict=True))
    assert blend == same(softmax(np.log(one * other) / 2) for one, other in zip(words, letters, strict=True))
    assert await answers_with(tiny_model_path, 360_000_000) == same(words)
    assert await answers_with(tiny_model_path, 1_700_000_000) == same([letters[0], blend[1], words[2]])


async def test_version_1_calibrations_keep_their_methods_with_no_flag(tiny_model_path, tmp_path):
    paths = (tmp_path / "choice.json", tmp_path / "score.json", tmp_path / "noul.json")
    for path, question, method in zip(paths, EACH_TYPE, ["words/1", "letters/1", "letters/1"], strict=True):
        keys = keys_of(question)
        squaring = Correction(2 * np.eye(len(keys)), np.zeros(len(keys)))
        Calibration("tiny", file_fingerprint(tiny_model_path), method, question, keys, squaring).write(path)
    words, letters = [await answers_with(tiny_model_path, decision_method=name) for name in ("words", "letters")]
    expected = [softmax(2 * np.log(answer)) for answer in (words[0], *letters[1:])]
    assert await answers_with(tiny_model_path, 1_700_000_000, calibrations=paths) == same(expected)


@pytest.mark.parametrize(("flag", "method"), [("words", "letters/1"), ("auto", "letters/0"), ("auto", "openjev")])
def test_a_calibrations_method_is_refused_if_it_is_ruled_out_or_unknown(flag, method):
    decider = ChatDecider(SimpleNamespace(settings=Settings(decision_method=flag)))
    assert not decider.keep_method(choice("a", "b"), method)


def test_confidence():
    assert choice_confidence([0.25] * 4) == 0 and choice_confidence([0, 1]) == choice_confidence([1]) == 1
    assert score_confidence([0.2] * 5) == 0
    assert score_confidence([0, 0, 0.01, 0.30, 0.69]) == pytest.approx(0.733, abs=0.001)
