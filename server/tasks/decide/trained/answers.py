"""Scores to answers, by the temperatures and biases that a decision model's file carries."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from slotwise.server.decisions.formatting import compact_json, sorted_keys
from slotwise.server.decisions.items import Item
from slotwise.server.decisions.questions import Answer, Question, default_answer
from slotwise.server.decisions.traits import Traits
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.tasks.decide.trained.readout import Scores
from slotwise.slots.llama.models.model import Model


def _numbers(model: Model, group: str, above: float) -> dict[str, float]:
    prefix, numbers = f"{model.architecture}.decision.{group}.", {}
    for key, text in model.metadata.items():
        if key.startswith(prefix):
            try:
                number = float(text)
            except ValueError:
                number = math.nan
            if not above < number < math.inf:
                raise StartupError(f"the decision model's {key} cannot be {text}")
            numbers[key.removeprefix(prefix)] = number
    return numbers


class Answerer:
    def __init__(self, model: Model, traits: Traits) -> None:
        self._traits = traits
        self._temperatures = _numbers(model, "temperature", above=0)
        self._biases = _numbers(model, "score_bias", above=-math.inf)

    def answer(self, question: Question, asked: Sequence[tuple[Item, Scores]], has_images: bool) -> Answer:
        """The mean over the orders in which the question was asked."""
        traits, first = self._traits, asked[0][0]
        temperature = self._temperature(first, has_images)
        orders = [self._probabilities(item, scores, temperature) for item, scores in asked]
        probabilities = {key: sum(order[key] for order in orders) / len(orders) for key in orders[0]}
        values = list(probabilities.values())
        answer = default_answer(question, probabilities)
        if traits.confidence:
            answer = replace(answer, confidence=traits.confidence(values))
        if question.kind == "score" and traits.median_score:
            answer = replace(answer, score=float(sum(mass < 0.5 for mass in accumulate(values))))
        if question.kind == "score" and traits.text_legend:
            legend = {level: compact_json(sorted_keys(text)) for level, text in first.options.items()}
            answer = replace(answer, legend=legend)
        return answer

    def _temperature(self, item: Item, has_images: bool) -> float:
        names = [*["image"] * has_images, f"{item.kind}.{self._traits.bucket(len(item.options))}", item.kind]
        return next((self._temperatures[name] for name in names if name in self._temperatures), 1.0)

    def _probabilities(self, item: Item, scores: Scores, temperature: float) -> dict[str, float]:
        logits = np.array(scores, np.float64)
        if not np.isfinite(logits.max()):
            raise RequestError(f"the model gave no usable scores for questions.{item.id}", 500, "server_error")
        if item.kind == "score":
            logits += [self._biases.get(f"{len(scores)}.{level}", 0.0) for level in item.options]
        weights = np.exp((logits - logits.max()) / temperature)
        weights /= weights.sum()
        if item.kind == "noul" and self._traits.noul_ratings:
            true = float(weights @ np.linspace(0, 1, len(weights)))
            return {"false": 1 - true, "true": true}
        return dict(zip(item.options, weights.tolist(), strict=True))
