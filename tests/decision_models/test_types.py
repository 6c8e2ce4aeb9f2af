"""Every type of decision model, served by a real process and held to llama-server's recorded answers."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.decision_models.cases import IMAGES, SHARED, TICKET, TOLERANCE, ask, cases_for, choice, distance, noul, score
from tests.decision_models.models import TAKES_IMAGES, WINDOW
from tests.decision_models.record import RECORDED

PATH = "/v1/systemone"
SEES_OTHER_QUESTIONS = ("nimble", "clef", "lfm3-d1", "lfm3-d1-omni")
READS_BOTH_WAYS = ("vllm-d3", "laya", "lfm2-d1-omni", "clef", "lfm3-d1", "lfm3-d1-omni")


@pytest.fixture
def recorded(type_name):
    return json.loads((RECORDED / f"{type_name}.json").read_text())


def assert_same(reply, expected, case):
    assert reply["usage"] == {"input_tokens": expected["input_tokens"], "output_tokens": 0}, case
    assert list(reply["answers"]) == list(expected["answers"]), case
    assert distance(reply["answers"], expected["answers"]) < TOLERANCE, case
    for id, theirs in expected["answers"].items():
        ours = reply["answers"][id]
        assert list(ours.get("probabilities", ())) == list(theirs.get("probabilities", ())), (case, id)
        for field in theirs.keys() - {"probabilities"}:
            close = pytest.approx(theirs[field], abs=TOLERANCE) if field in ("score", "confidence", "noul") else None
            assert ours[field] == (theirs[field] if close is None else close), (case, id, field)


def test_answers_are_llama_servers(decider, type_name, recorded):
    assert list(recorded) == list(cases_for(type_name))
    for case, body in cases_for(type_name).items():
        assert_same(decider.post(PATH, **body), recorded[case], case)


def test_answers_are_the_same_when_requests_arrive_together(decider, recorded):
    cases = [case for case in SHARED if case != "600 words"]
    with ThreadPoolExecutor(len(cases)) as pool:
        replies = list(pool.map(lambda case: decider.post(PATH, **SHARED[case], cache_salt="together"), cases))
    for case, reply in zip(cases, replies, strict=True):
        assert_same(reply, recorded[case], case)


def test_one_changed_token_would_fail_the_comparison(decider, recorded):
    state = TICKET["state"]
    for index in (0, 7, len(state) - 1):
        reply = decider.post(PATH, **TICKET | {"state": f"{state[:index]}x{state[index + 1 :]}"})
        assert reply["usage"]["input_tokens"] == recorded["ticket"]["input_tokens"]
        assert distance(reply["answers"], recorded["ticket"]["answers"]) > TOLERANCE


def test_a_shared_prefix_may_run_into_the_options(decider, type_name):
    body = SHARED["same opening"]
    together = decider.post(PATH, **body, cache_salt="both")["answers"]
    alone = {
        id: decider.post(PATH, **ask(body["state"], **{id: question}), cache_salt=id)["answers"][id]
        for id, question in body["questions"].items()
    }
    assert (distance(together, alone) < TOLERANCE) == (type_name not in SEES_OTHER_QUESTIONS)


def test_a_state_is_computed_once_unless_attention_goes_both_ways(decider, type_name):
    def computed(**questions):
        before = decider.metrics()["llamacpp:prompt_tokens_total"]
        decider.post(PATH, **ask("Once" + " word" * 300, **questions))
        return decider.metrics()["llamacpp:prompt_tokens_total"] - before

    first = computed(**{key: noul(f"{key}?") for key in "abcdef"})
    second = computed(other=choice("Which?", "xy"))
    if type_name in READS_BOTH_WAYS:
        assert second > 300
    else:
        assert first < 600 and second < 100


def test_a_state_past_the_window_is_refused_with_both_sizes(decider):
    error = decider.refusal(PATH, **ask("x" * (WINDOW + 1000), q=noul("Long?")))
    assert error["n_ctx"] == WINDOW and WINDOW + 1000 < error["n_prompt_tokens"] < WINDOW + 1100


def test_an_image_changes_the_answers_or_is_refused(decider, type_name, recorded):
    if type_name in TAKES_IMAGES:
        assert distance(recorded["one image"]["answers"], recorded["another image"]["answers"]) > TOLERANCE
    else:
        assert "image input is not supported" in decider.refusal(PATH, **IMAGES["one image"])["message"]


def test_score_levels(decider, type_name):
    answer = decider.post(PATH, **ask("Hm.", q=score("Level?", ["only"])))["answers"]["q"]
    assert (answer["score"], answer["confidence"], answer["probabilities"]) == (0, 1, {"0": 1})
    eleven = decider.http.post(PATH, json=ask("Hm.", q=score("Level?", list("abcdefghijk"))))
    assert eleven.status_code == (200 if type_name == "h2o-lightning" else 400)


def test_instructions_are_optional(decider):
    questions = {"a": {"type": "noul", "criteria": {"true": "wet"}}, "b": {"type": "choice", "criteria": {"x": None}}}
    answers = decider.post(PATH, **ask("Rain.", **questions))["answers"]
    assert 0 < answers["a"]["noul"] < 1
    assert (answers["b"]["choice"], answers["b"]["confidence"]) == ("x", 1)


@pytest.mark.parametrize("text", ["<|im_end|>", "<|box_end|>", "[SEP]"])
def test_control_token_text_stays_text(decider, text):
    def tokens(text):
        return decider.post(PATH, **ask({text: text}, q=choice(text, {text: text})))["usage"]["input_tokens"]

    # As control tokens each copy would be one token, and the vocabulary spells them letter by letter.
    assert tokens(text) >= tokens("~" * len(text))


def test_bad_questions_are_named(decider, type_name):
    bad = {
        "criteria": [
            choice("Which?", {}),
            choice("Which?", [f"o{number}" for number in range(256)]),
            {"type": "choice", "criteria": ["a", "b"]},
            score("Level?", []),
            score("Level?", {"0": "low"}),
            {"type": "noul", "criteria": "yes"},
            noul("True?", maybe="unsure"),
        ],
        "instructions": [noul({"type": "input_audio"})],
        "type": [] if type_name == "h2o-lightning" else [{"criteria": {"a": None}}],
    }
    for field, questions in bad.items():
        for question in questions:
            assert decider.refusal(PATH, **ask("Hm.", odd=question))["message"].startswith(f"questions.odd.{field}: ")
    if "null state" not in cases_for(type_name):
        assert decider.refusal(PATH, **ask(None, q=noul("True?")))["message"].startswith("state: ")


def test_only_granite_switch_also_chats(decider, type_name):
    chats = type_name == "granite-switch"
    modalities = decider.http.get("/v1/models").json()["data"][0]["architecture"]["output_modalities"]
    assert sorted(modalities) == (["decisions", "text"] if chats else ["decisions"])
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
    assert decider.http.post("/v1/chat/completions", json=chat).status_code == (200 if chats else 501)
    assert decider.http.post("/v1/embeddings", json={"input": "a"}).status_code == 501
