"""What is decided when a decision model loads, and the limits that follow from its file."""

from dataclasses import replace

import pytest

from slotwise.server.decisions.formatting import QuotedJson
from slotwise.server.decisions.questions import Query, Question
from slotwise.server.decisions.table import TYPES
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.parse import parse_settings
from slotwise.server.flags.table import Settings
from slotwise.server.runtime import open_runtime
from slotwise.server.tasks.decide.trained.decider import TrainedDecider
from slotwise.server.tasks.decide.trained.markers import BudgetedMasks
from tests.decision_models import architectures
from tests.decision_models.cases import TOLERANCE
from tests.decision_models.models import RECIPES, write_decision_model
from tests.e2e.process import run

TEMPLATE = "tokenizer.chat_template.systemone"
QUESTIONS = [Question(key, "choice", f"{key}?", dict.fromkeys(["aa", "bb", "cc"])) for key in "wxyz"]


@pytest.fixture
def load(tmp_path):
    def load(name, *flags, recipe=None, metadata=()):
        path = write_decision_model(tmp_path / "model.gguf", name, recipe, **dict(metadata))
        return open_runtime(parse_settings(["-m", str(path), "-t", "1", *flags], {}, Settings))

    return load


def numbers(verdict):
    return [p for answer in verdict.answers.values() for p in answer.probabilities.values()]


def test_every_type_that_is_served_is_compared():
    assert set(TYPES) == set(RECIPES)


@pytest.mark.parametrize("name", ["openbmb-minicpm-ocr-jev", "from-the-future"])
def test_other_types_are_refused_by_name(tmp_path, name):
    result = run("-m", write_decision_model(tmp_path / "model.gguf", name, RECIPES["openjev"]), "--port", 0, "-t", 1)
    assert result.returncode != 0 and "Traceback" not in result.stderr
    assert f'type "{name}" are not served' in result.stderr


@pytest.mark.parametrize(
    ("name", "metadata", "cause"),
    [
        ("openjev", {TEMPLATE: None}, "lacks tokenizer.chat_template.systemone"),
        ("openjev", {TEMPLATE: "{% if %}"}, "error on line 1"),
        ("openjev", {".decision.temperature.noul": 0.0}, "temperature.noul cannot be 0"),
        ("openjev", {".decision.score_bias.3.0": "high"}, "score_bias.3.0 cannot be high"),
        ("h2o-lightning", {".decision.labels": None}, "lacks qwen35.decision.labels"),
        ("h2o-lightning", {".decision.labels": ["A", "two tokens"]}, '"two tokens" is not a token'),
        ("h2o-lightning", {".decision.labels": ["A", "A"]}, '"A" is not a token of its own'),
        ("laya", {".decision.max_head_tokens": None}, "max_head_tokens"),
        ("laya", {"tokenizer.ggml.mask_token_id": None}, "no mask token"),
    ],
)
async def test_a_faulty_file_is_refused_with_the_cause(load, name, metadata, cause):
    async with load(name, metadata=metadata) as runtime:
        with pytest.raises(StartupError, match=cause):
            TrainedDecider(runtime)


@pytest.mark.parametrize("name", ["kev", "laya", "lfm2-d1-omni", "clef", "vllm-decision2", "lfm3-d1"])
async def test_a_template_without_the_markers_is_an_error_and_no_crash(load, name):
    async with load(name, metadata={TEMPLATE: "{{ state }}"}) as runtime:
        with pytest.raises(RequestError, match="systemone template"):
            await TrainedDecider(runtime).decide(Query("Hm.", QUESTIONS))


@pytest.mark.parametrize("name", ["openjev", "laya"])
async def test_the_default_window_is_capped_and_a_pooling_hint_is_ignored(load, name):
    async with load(name, metadata={".context_length": 32768, ".pooling_type": 1}) as runtime:
        assert (runtime.limits.window, runtime.purpose.embeds) == (8192, False)
        assert len((await TrainedDecider(runtime).decide(Query("Hm.", QUESTIONS))).answers) == 4


@pytest.mark.parametrize("name", ["openjev", "kev", "laya", "clef", "vllm-d3", "vllm-decision2"])
async def test_a_small_batch_and_pool_change_no_answer(load, name):
    """Each prompt is larger than the batch, and the four together are larger than the pool."""
    query, answers = Query("Start" + " word" * 200, QUESTIONS), []
    for flags in ([], ["-b", "32", "-ub", "16", "-c", "512", "-np", "1"]):
        async with load(name, *flags) as runtime:
            answers.append(numbers(await TrainedDecider(runtime).decide(query)))
    assert answers[1] == pytest.approx(answers[0], abs=TOLERANCE)


async def test_a_model_that_can_rewind_shares_the_state_too(load):
    async with load("openjev", recipe=replace(RECIPES["openjev"], architecture=architectures.llama)) as runtime:
        decider, state = TrainedDecider(runtime), "Start" + " word" * 200
        together = await decider.decide(Query(state, QUESTIONS))
        alone = [await decider.decide(Query(state, [question], scope=question.id)) for question in QUESTIONS]
    assert together.cached_tokens > 3 * 200 and not any(verdict.cached_tokens for verdict in alone)
    assert numbers(together) == pytest.approx([p for verdict in alone for p in numbers(verdict)], abs=TOLERANCE)


async def test_h2o_keeps_the_ends_of_a_long_state_if_the_window_holds_them(load, monkeypatch):
    monkeypatch.setattr(QuotedJson, "LONGEST_STATE", 10)
    async with load("h2o-lightning") as runtime:
        state = QuotedJson(runtime).state("<think>" + "x" * 50 + "12345")
    assert state == "\\u003cthink\\u003exxxx\n...\n12345"


async def test_lfm2_omni_cuts_the_state_to_its_longest_prompt_if_the_window_holds_that(load, monkeypatch):
    monkeypatch.setattr(BudgetedMasks, "LONGEST_PROMPT", 100)
    async with load("lfm2-d1-omni") as runtime:
        decider = TrainedDecider(runtime)
        verdicts = [await decider.decide(Query("x" * 100 + end, QUESTIONS)) for end in ("", "lost")]
    assert verdicts[0].input_tokens == 400 and numbers(verdicts[0]) == numbers(verdicts[1])
