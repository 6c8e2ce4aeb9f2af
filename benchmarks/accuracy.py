"""Compares our kernels' probabilities with the engine's, on the Python reference manual.

The yardstick is the KL divergence between the engine's own two attention paths, which also differ only in rounding.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray

from benchmarks.arguments import model_file
from slotwise.server.loading.machine import usable_cores
from slotwise.slots.llama.binding.kernels import ENGINE, instruction_sets
from slotwise.slots.llama.models.model import Model, ModelOptions
from slotwise.slots.llama.step.backend import LlamaBackend
from slotwise.slots.llama.step.context import ContextOptions
from slotwise.slots.request import LogprobQuery
from slotwise.slots.step import Span, StepPlan
from slotwise.slots.tokens import TokenCache

TEXT = " ".join((topics["execmodel"] + topics["types"]).split())
_CHUNKS = (128, 1, 1, 2, 4, 8, 16, 32, 64)  # in turn, so that every path through the kernels is taken


@dataclass(frozen=True)
class Prediction:
    logprobs: NDArray[np.float32]  # [positions, vocabulary]
    perplexity: float

    def divergence_from(self, reference: "Prediction") -> float:
        return float((np.exp(reference.logprobs) * (reference.logprobs - self.logprobs)).sum(axis=1).mean())


def predict(path: Path, kernels: str, length: int, flash_attention: str = "on") -> Prediction:
    model = Model(path, ModelOptions(kernels=kernels, packs_weights=True))
    threads = {"threads": usable_cores(), "batch_threads": usable_cores()}
    backend = LlamaBackend(model, ContextOptions(length, flash_attention=flash_attention, **threads))
    tokens = model.vocabulary.tokenize(TEXT)[: length + 1]
    rows: list[NDArray[np.float32]] = []
    while len(rows) < length:
        for size in _CHUNKS:
            if chunk := tokens[len(rows) : min(len(rows) + size, length)]:
                queries = [LogprobQuery(index, ()) for index in range(len(chunk))]
                backend.run(StepPlan([], [Span(0, len(rows), TokenCache(chunk), queries)]))
                rows += [backend._row(index).copy() for index in range(len(chunk))]
    backend.close()
    model.close()
    logprobs = np.array(rows)
    logprobs -= logprobs.max(axis=1, keepdims=True)
    logprobs -= np.log(np.exp(logprobs).sum(axis=1, keepdims=True))
    return Prediction(logprobs, float(np.exp(-logprobs[np.arange(length), tokens[1:]].mean())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a path or a repository")
    parser.add_argument("--tokens", type=int, default=1024)
    arguments = parser.parse_args()
    path = model_file(arguments.model)
    engines = predict(path, ENGINE, arguments.tokens)
    print(f"The engine's perplexity is {engines.perplexity:.4f}.\n")
    print("| Kernels | KL divergence from the engine | Change in perplexity |\n|---|--:|--:|")
    for kernels, flash in [(ENGINE, "off"), *((name, "on") for name in instruction_sets())]:
        other = predict(path, kernels, arguments.tokens, flash)
        change = other.perplexity / engines.perplexity - 1
        print(f"| {kernels}, `-fa {flash}` | {other.divergence_from(engines):.5f} | {change:+.2%} |", flush=True)


if __name__ == "__main__":
    main()
