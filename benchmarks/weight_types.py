"""Speed and quality of each weight type, against float32 on the same text: the docstring of argparse."""

import argparse
from pathlib import Path
from statistics import median

import numpy as np

from slotwise.server.loading.machine import usable_cores
from slotwise.server.models.locate import ModelSource, locate
from slotwise.slots.llama.models.model import Model, ModelOptions
from slotwise.slots.llama.step.backend import LlamaBackend
from slotwise.slots.llama.step.context import ContextOptions
from slotwise.slots.request import LogprobQuery
from slotwise.slots.step import Span, StepPlan, Truncate
from slotwise.slots.tokens import TokenCache

TOKENS = 384


def measure(path: Path, text: str) -> tuple[list[float], np.ndarray, list[int]]:
    """Tokens a second (one stream, eight, a prompt), each token's log-probability, and the likeliest tokens."""
    model = Model(path, ModelOptions(packs_weights=True))
    backend = LlamaBackend(model, ContextOptions(2048, 8, threads=usable_cores(), batch_threads=usable_cores()))
    tokens = model.vocabulary.tokenize(text)[: TOKENS + 1]

    def speed(spans: list[Span], repeats: int) -> float:
        seconds = []
        for _ in range(repeats):
            seconds.append(backend.run(StepPlan([], spans)).seconds)
            backend.run(StepPlan([Truncate(span.sequence, 0) for span in spans], []))
        return sum(len(span.content) for span in spans) / median(seconds)

    streams = [Span(id, 0, TokenCache(tokens[:1]), [LogprobQuery(0, ())]) for id in range(8)]
    speeds = [speed(streams[:1], 15), speed(streams, 5), speed([Span(0, 0, TokenCache(tokens[:128]))], 1)]
    queries = [LogprobQuery(index, (token,), top=1) for index, token in enumerate(tokens[1:])]
    query_results = backend.run(StepPlan([], [Span(0, 0, TokenCache(tokens[:-1]), queries)])).spans[0].query_results
    backend.close()
    model.close()
    return speeds, np.array([found.values[0] for found in query_results]), [found.top[0][0] for found in query_results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    repo = parser.parse_args().model
    print("| Type | MB | One stream | Eight streams | Prompt | Perplexity | Same top token |\n" + "|---" * 7 + "|")
    reference = None
    for kind in ("f32", "bf16", "f16", "q8_0", "q4_0"):
        path = locate(ModelSource(repo=repo, weight_type=kind)).path
        speeds, logprobs, top = measure(path, argparse.__doc__ or "")
        reference = reference or top
        cells = [kind, path.stat().st_size // 10**6, *map(round, speeds), f"{np.exp(-logprobs.mean()):.2f}"]
        print(f"| {' | '.join(map(str, cells))} | {np.mean(np.equal(top, reference)):.1%} |", flush=True)


if __name__ == "__main__":
    main()
