import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import typesafe_sdk as typesafe

from tests.e2e.process import Server
from tests.tiny_vision import data_url, encoded, noise, parts, write_qwen2vl

PATH = "/v1/systemone"
TEAM = {"type": "choice", "instructions": "Which team?", "criteria": {"sales": None, "billing": "Invoices", "it": None}}
MOOD = {"type": "score", "instructions": "How angry?", "criteria": ["calm", "cross", "furious"]}
URGENT = {"type": "noul", "instructions": "Is it urgent?"}
QUESTIONS = {"team": TEAM, "mood": MOOD, "urgent": URGENT}


@pytest.fixture(scope="module", params=["words", "letters"])
def either(request, tiny_model_path):
    with Server("-m", tiny_model_path, "-t", 1, "--decision-method", request.param) as server:
        yield server


@pytest.fixture(scope="module")
def tiny(tiny_model_path):
    with Server("-m", tiny_model_path, "-t", 1, "-c", 2048, "-np", 1, "-a", "tiny") as server:
        yield server


@pytest.fixture(scope="module")
def client(tiny):
    with typesafe.TypeSafeClient(base_url=tiny.url, api_key="unused", timeout=120) as client:
        yield client


def ask(server, question, state="Hello", **fields):
    return server.post(PATH, state=state, questions={"q": question}, **fields)["answers"]["q"]


def choice(*keys):
    return {"type": "choice", "instructions": "Which?", "criteria": dict.fromkeys(keys)}


def close_to(answer):
    return pytest.approx(answer["probabilities"], abs=0.01)


def test_a_small_real_model_routes_plain_tickets(server):
    question = choice("billing", "shipping", "password_reset") | {"instructions": "What is this ticket about?"}
    tickets = {
        "I was charged twice on my invoice.": "billing",
        "My parcel has not been delivered.": "shipping",
        "I can't log in, I forgot my passphrase.": "password_reset",
    }
    assert {ticket: ask(server, question, ticket)["choice"] for ticket in tickets} == tickets


def test_each_type_has_its_fields(either):
    reply = either.post(PATH, state={"ticket": ["Hi", 2]}, questions=QUESTIONS)
    team, mood, urgent = reply["answers"].values()
    assert list(team["probabilities"]) == ["sales", "billing", "it"]
    assert sum(team["probabilities"].values()) == pytest.approx(1)
    assert team["probabilities"][team["choice"]] == max(team["probabilities"].values())
    assert mood["score"] == pytest.approx(mood["probabilities"]["1"] + 2 * mood["probabilities"]["2"])
    assert mood["legend"] == {"0": "calm", "1": "cross", "2": "furious"}
    assert urgent == {"type": "noul", "noul": pytest.approx(0.5, abs=0.5), "calibrated": False}
    assert reply["usage"]["input_tokens"] > 0 == reply["usage"]["output_tokens"]


def test_option_order_changes_nothing(either):
    assert ask(either, choice("ant", "bee", "cat"))["probabilities"] == close_to(
        ask(either, choice("bee", "ant", "cat"))
    )


def test_questions_that_begin_alike_are_answered_as_if_alone(either):
    questions = {"ab": choice("a", "b"), "ac": choice("a", "c"), "again": choice("a", "b")}
    answers = either.post(PATH, state="Hello", questions=questions)["answers"]
    for id, question in questions.items():
        assert answers[id]["probabilities"] == close_to(ask(either, question, cache_salt=id))


def test_other_traffic_changes_nothing(either):
    states = [f"Ticket {number} " * number for number in range(1, 9)]
    alone = [ask(either, TEAM, state, cache_salt=state) for state in states]
    with ThreadPoolExecutor(10) as pool:
        chats = [pool.submit(either.chat, state, max_tokens=100, ignore_eos=True) for state in states[:2]]
        together = list(pool.map(lambda state: ask(either, TEAM, state), states))
    assert [answer["probabilities"] for answer in together] == [close_to(answer) for answer in alone]
    assert alone[0]["probabilities"] != close_to(alone[-1])
    assert [chat.result()["usage"]["completion_tokens"] for chat in chats] == [100, 100]


def test_one_level_is_certain(either):
    answer = ask(either, {"type": "score", "criteria": [5]})
    assert (answer["score"], answer["confidence"], answer["legend"]) == (0, 1, {"0": "5"})


def test_options_that_read_the_same_tie_in_any_order(tiny):
    for keys in (("a_b", "a-b"), ("a-b", "a_b")):
        answer = ask(tiny, choice(*keys))
        assert (answer["choice"], answer["confidence"]) == ("a-b", 0)


@pytest.mark.parametrize(
    ("question", "field"),
    [
        ({"instructions": "Why?"}, "type"),
        ({"type": "box"}, "type"),
        ({"type": "rank"}, "type"),
        ({"type": ["noul"]}, "type"),
        ({"type": "choice"}, "criteria"),
        ({"type": "choice", "criteria": ["a", "b"]}, "criteria"),
        (choice(*map(str, range(256))), "criteria"),
        (choice(" ", "a"), "criteria"),
        ({"type": "score", "criteria": []}, "criteria"),
        ({"type": "score", "criteria": list("abcdefghijk")}, "criteria"),
        ({"type": "noul"}, "instructions"),
        ({"type": "noul", "criteria": {"maybe": "so"}}, "criteria"),
    ],
)
def test_a_bad_question_is_named_with_its_field(tiny, question, field):
    error = tiny.refusal(PATH, state="Hello", questions={"good": TEAM, "bad": question})
    assert error["message"].startswith(f"questions.bad.{field}: ")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"questions": QUESTIONS}, "state"),
        ({"state": None, "questions": QUESTIONS}, "state"),
        ({"state": "", "questions": {}}, "questions"),
        ({"state": "", "questions": {"q": "Why?"}}, "questions.q"),
        ({"state": "", "questions": QUESTIONS, "videos": ["x"]}, "videos"),
        ({"state": "", "questions": QUESTIONS, "images": ["x"] * 9}, "the limit is 8"),
        ({"state": "", "questions": QUESTIONS, "files": ["data:image/png;base64,AAAA"]}, "--mmproj"),
        ({"state": "", "questions": QUESTIONS, "assets": {"a": {"part": "asset-0"}}}, "assets.a.part"),
        ([], "JSON object"),
    ],
)
def test_a_bad_body_is_refused(tiny, body, cause):
    response = tiny.http.post(PATH, json=body)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]


def test_a_broken_multipart_body_is_refused(tiny):
    assert tiny.http.post(PATH, files={"other": b"x"}).status_code == 400
    headers = {"content-type": "multipart/form-data; boundary=x"}
    assert tiny.http.post(PATH, content=b"nonsense", headers=headers).status_code == 400


def test_an_oversized_state_is_refused_with_both_sizes(tiny):
    error = tiny.refusal(PATH, state="x" * 3000, questions=QUESTIONS)
    assert error["n_prompt_tokens"] > 3000 and error["n_ctx"] == 2048
    assert f"{error['n_prompt_tokens']} tokens" in error["message"] and "2048 tokens" in error["message"]


def test_typesafe_sdk_works_unchanged(tiny, client):
    assert [model.name for model in client.models.list().models] == ["tiny"]
    state = "Long enough for the client to compress. " * 30
    questions = {
        "team": typesafe.Choice(criteria=TEAM["criteria"]),
        "mood": typesafe.Score(instructions="How angry?", criteria=MOOD["criteria"]),
        "spam": typesafe.Noul(criteria={"true": "An advertisement"}),
    }
    response = client.system_one(state=state, questions=questions)
    assert response.request_id and set(response.answers) == set(questions)
    assert response.answers["mood"].score == pytest.approx(ask(tiny, MOOD, state)["score"], abs=0.01)


def test_typesafe_sdk_is_told_that_the_model_cannot_see(client):
    with pytest.raises(typesafe.TypeSafeBadRequestError, match="--mmproj"):
        client.system_one(state={"photo": typesafe.Image(encoded(noise(1)))}, questions={"q": URGENT})


def test_an_image_is_seen_however_it_is_sent(tmp_path):
    model, projector = write_qwen2vl(tmp_path)
    url, question = data_url(noise(1)), choice("a", "b", "c")
    with Server("-m", model, "--mmproj", projector, "-t", 1, "--chat-template", "chatml") as server:
        expected = ask(server, question, "See\n[image 1]", images=[url])
        assert ask(server, question, "See\n[image 1]", files=[data_url(noise(2))])["probabilities"] != close_to(
            expected
        )

        image = typesafe.Image(encoded(noise(1)))
        with typesafe.TypeSafeClient(base_url=server.url, api_key="unused", timeout=120) as client:
            response = client.system_one(state=f"See\n{image}", questions={"q": question}, assets={"photo": image})
        assert response.answers["q"].probabilities == close_to(expected)

        inline = {str(image): {"type": "image", "format": "png", "data_base64": url.partition(",")[2]}}
        assert ask(server, question, f"See\n{image}", assets=inline)["probabilities"] == close_to(expected)

        content = [{"type": "input_text", "text": "See"}, {"type": "input_image", "image_url": url}]
        asked = {"type": "choice", "instructions": "Which?", "choices": [{"value": key} for key in "abc"]}
        messages = [{"role": "user", "content": content}]
        [answer] = server.openai.decisions.create(model="any", input=messages, questions=[asked]).answers
        assert {entry.value: entry.probability for entry in answer.probabilities} == close_to(expected)

        apart = ask(server, question, [{"role": "user", "content": parts("See")}], images=[url])
        within = ask(server, question, [{"role": "user", "content": parts("See", url)}])
        assert within["probabilities"] == close_to(apart)


def test_the_openai_sdk_gets_the_same_answers(tiny):
    choices = [{"value": "sales"}, {"value": "billing", "description": "Invoices"}, {"value": "it"}]
    questions = [
        {"type": "choice", "name": "team", "instructions": "Which team?", "choices": choices},
        {"type": "score", "instructions": "How angry?", "levels": [{"label": label} for label in MOOD["criteria"]]},
        {"type": "predicate", "instructions": [{"type": "input_text", "text": "Is it urgent?"}]},
        {"type": "choice", "instructions": "Is it?", "choices": [{"value": True}, {"value": "true"}]},
    ]
    expected = tiny.post(PATH, state="Hello", questions=QUESTIONS)["answers"]
    raw = tiny.openai.decisions.with_raw_response.create(
        model="any", input=[{"role": "user", "content": "Hello"}], questions=questions
    )
    decision = openai.types.Decision.model_validate(json.loads(raw.content))
    team, mood, urgent, typed = decision.answers
    assert (team.name, mood.name) == ("team", None)
    assert {entry.value: entry.probability for entry in team.probabilities} == close_to(expected["team"])
    assert mood.score == pytest.approx(expected["mood"]["score"], abs=0.01)
    assert urgent.probability == pytest.approx(expected["urgent"]["noul"], abs=0.01)
    assert [entry.value for entry in typed.probabilities] == [True, "true"]
    assert 0 < decision.usage.input_tokens_details.cached_tokens < decision.usage.input_tokens


def test_the_openai_sdk_may_send_a_conversation_with_tool_calls(tiny):
    def probability(output):
        items = [
            {"role": "user", "content": [{"type": "input_json", "data": {"order": 7}}]},
            {"type": "function_call", "call_id": "1", "name": "find", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": output},
        ]
        questions = [{"type": "predicate", "instructions": "Was it found?"}]
        return tiny.openai.decisions.create(model="any", input=items, questions=questions).answers[0].probability

    assert probability("Found") != pytest.approx(probability("Nothing at all by that number"), rel=0.001)


@pytest.mark.parametrize(
    ("question", "path"),
    [
        ({"type": "choice", "choices": [{"value": "a"}, {"value": "a"}]}, "questions.0.choices"),
        ({"type": "score", "levels": [{"label": "a"}] * 11}, "questions.0.levels"),
        ({"type": "score"}, "questions.0.levels"),
        ({"type": "noul"}, "questions.0.type"),
    ],
)
def test_the_openai_sdk_is_told_of_a_bad_question_in_its_own_terms(tiny, question, path):
    with pytest.raises(openai.BadRequestError, match=path):
        tiny.openai.decisions.create(model="any", input="Hello", questions=[{"instructions": "Why?"} | question])
