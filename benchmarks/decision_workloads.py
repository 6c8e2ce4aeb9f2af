"""Sixteen questions about one new state: a /v1/systemone request, against as many one-token chats at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from random import Random

from benchmarks import prose
from benchmarks.contestant import Contestant, Json
from benchmarks.workloads import Result, Workload, user

_STATE_TOKENS = 700
_FOUR_SLOTS = "-np 4 -c 8192"


def _questions(rng: Random) -> list[Json]:
    """Eight yes-or-no questions, six choices among four options, and two scores."""

    def claim() -> str:
        return prose.sentence(rng).lower().removesuffix(".")

    options = dict.fromkeys(["the start", "the middle", "the end", "nowhere"])
    levels = ["never", "sometimes", "often"]
    return [
        *({"type": "noul", "instructions": f"Is it true that {claim()}?"} for _ in range(8)),
        *({"type": "choice", "instructions": f"Where does it say {claim()}?", "criteria": options} for _ in range(6)),
        *({"type": "score", "instructions": f"How often does it say {claim()}?", "criteria": levels} for _ in range(2)),
    ]


def _as_chat(state: str, question: Json) -> list[Json]:
    options = [f"{letter}. {option}" for letter, option in zip("ABCD", question.get("criteria", ()), strict=False)]
    return [user("\n".join([state, "", question["instructions"], *options]))]


def decisions(new_questions: bool) -> Callable[[Contestant, Random], Awaitable[Result]]:
    async def run(server: Contestant, rng: Random) -> Result:
        state = prose.document(rng, _STATE_TOKENS)
        questions = _questions(rng if new_questions else Random(0))
        started = time.perf_counter()
        if server.is_slotwise:
            body = {"state": state, "questions": {f"q{index}": question for index, question in enumerate(questions)}}
            reply = await server.post("/v1/systemone", body)
            count, tokens = len(reply["answers"]), reply["usage"]["input_tokens"]
        else:
            answers = await asyncio.gather(*(server.chat(_as_chat(state, asked), max_tokens=1) for asked in questions))
            count, tokens = len(answers), sum(answer.usage["prompt_tokens"] for answer in answers)
        return Result(count / (time.perf_counter() - started), f"{count} answers, {tokens} in")

    return run


_TITLE = "16 questions on a new 700-token state, chat model"
WORKLOADS = [
    Workload("decisions", _TITLE, decisions(new_questions=False), _FOUR_SLOTS, "answers/s"),
    Workload("decisions-cold", f"{_TITLE}, new questions too", decisions(new_questions=True), _FOUR_SLOTS, "answers/s"),
]
