import random
import string
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.deploy.fleet import KEY, OTHER_KEY
from tests.e2e.process import cached, content, user

SYSTEM = [{"role": "system", "content": "You answer for the support desk. Be brief and be kind. " * 3}]
QUESTION = {"type": "choice", "instructions": "Which team?", "criteria": {"billing": None, "sales": None}}


def words(seed, length=120):
    return "".join(random.Random(seed).choices(string.ascii_lowercase, k=length))


def chats_served(replica):
    return replica.metrics().get('slotwise_requests_total{route="/v1/chat/completions",status="200"}', 0)


def test_chat_streams_and_keeps_its_grammar(fleet):
    with openai.OpenAI(base_url=str(fleet.gateway.http.base_url.join("/v1")), api_key=KEY) as client:
        chunks = client.chat.completions.create(
            model="slotwise", messages=user("Hi"), stream=True, extra_body={"grammar": 'root ::= "hello there"'}
        )
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices) == "hello there"


def test_the_other_dialects_pass_through(fleet):
    assert fleet.post("/v1/completions", prompt="Hi", max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2
    assert fleet.post("/v1/responses", input="Hi", max_output_tokens=16)["object"] == "response"
    assert fleet.post("/v1/messages", messages=user("Hi"), max_tokens=2)["role"] == "assistant"


def test_decisions_are_those_of_a_replica(fleet):
    body = {"state": "I was charged twice.", "questions": {"team": QUESTION}}
    through, direct = (server.post("/v1/systemone", **body)["answers"]["team"] for server in (fleet, fleet.replicas[0]))
    assert through["probabilities"] == pytest.approx(direct["probabilities"], abs=0.02)
    questions = [{"type": "predicate", "name": "angry", "instructions": "Is the customer angry?"}]
    assert 0 < fleet.post("/v1/decisions", input=body["state"], questions=questions)["answers"][0]["probability"] < 1


def test_each_callers_key_reaches_the_replica(fleet):
    def send(key):
        body = {"model": "slotwise", "messages": user(words("private")), "max_tokens": 1}
        return fleet.gateway.http.post("/v1/chat/completions", json=body, headers={"authorization": f"Bearer {key}"})

    assert send("wrong").status_code == 401
    assert send(KEY).status_code == 200
    assert cached(send(OTHER_KEY).json()) == 0
    assert cached(send(OTHER_KEY).json()) > 100


def test_follow_up_turns_find_their_cache_and_both_replicas_work(fleet):
    def converse(number):
        messages, previous, warm = SYSTEM, None, []
        for turn in range(4):
            messages = [*messages, *user(words(f"{number} {turn}"))]
            reply = fleet.chat(messages)
            warm += [cached(reply) >= previous] if previous else []
            previous = reply["usage"]["prompt_tokens"]
            messages.append({"role": "assistant", "content": content(reply)})
        return warm

    before = [chats_served(replica) for replica in fleet.replicas]
    with ThreadPoolExecutor(8) as clients:  # twice the slots of one replica
        warm = [hit for hits in clients.map(converse, range(24)) for hit in hits]
    shares = [chats_served(replica) - count for replica, count in zip(fleet.replicas, before, strict=True)]
    print(f"{sum(warm)} of {len(warm)} follow-up turns were warm, and the replicas served {shares}")
    assert sum(warm) >= 0.9 * len(warm)
    assert min(shares) >= 8


def test_requests_succeed_straight_after_a_replica_is_killed(fleet):
    prompts = [words(number) for number in range(12)]
    before = chats_served(fleet.replicas[0])
    replies = [content(fleet.chat(prompt)) for prompt in prompts]
    busier = chats_served(fleet.replicas[0]) - before < len(prompts) / 2
    fleet.replicas[busier].kill()
    assert [content(fleet.chat(prompt)) for prompt in prompts] == replies
    assert fleet.post("/v1/systemone", state="Hello", questions={"team": QUESTION})["answers"]["team"]["choice"]
