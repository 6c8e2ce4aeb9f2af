"""The scheduler's counts, under llama-server's Prometheus names."""

from collections.abc import Iterator
from dataclasses import replace

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from slotwise.slots.scheduler import Scheduler, Totals


def _ratio(amount: float, per: float) -> float:
    return amount / per if per else 0.0


class Metrics:
    """Reads only what the event loop owns, so a scrape never waits for a step."""

    def __init__(self) -> None:
        self._at_last_scrape = Totals()
        self._families: list[Metric] = []

    def render(self, scheduler: Scheduler) -> bytes:
        self._families = list(self._upstream(scheduler))
        self._at_last_scrape = replace(scheduler.totals)
        return generate_latest(self)

    def collect(self) -> list[Metric]:
        return self._families

    def _upstream(self, scheduler: Scheduler) -> Iterator[Metric]:
        now, before = scheduler.totals, self._at_last_scrape
        counters = [
            ("prompt_tokens", "Prompt tokens computed", now.prompt_tokens),
            ("prompt_tokens_cached", "Prompt tokens taken from the cache", now.cached_tokens),
            ("prompt_seconds", "Time that requests spent on their prompts", now.prompt_seconds),
            ("tokens_predicted", "Tokens generated", now.generated_tokens),
            ("tokens_predicted_seconds", "Time that requests spent generating", now.generation_seconds),
            ("n_decode", "Steps run", now.steps),
        ]
        prompt_rate = _ratio(now.prompt_tokens - before.prompt_tokens, now.prompt_seconds - before.prompt_seconds)
        generation_rate = _ratio(
            now.generated_tokens - before.generated_tokens, now.generation_seconds - before.generation_seconds
        )
        gauges = [
            ("n_tokens_max", "Longest sequence so far", now.longest_sequence),
            ("prompt_tokens_seconds", "Prompt tokens a second since the last scrape", prompt_rate),
            ("predicted_tokens_seconds", "Generated tokens a second since the last scrape", generation_rate),
            ("requests_processing", "Requests that hold a slot", len(scheduler.slots)),
            ("requests_deferred", "Requests that wait for a slot", scheduler.queued),
            ("n_busy_slots_per_decode", "Mean number of requests in a step", _ratio(now.spans, now.steps)),
        ]
        for name, meaning, value in counters:
            yield CounterMetricFamily(f"llamacpp:{name}", meaning, value)
        for name, meaning, value in gauges:
            yield GaugeMetricFamily(f"llamacpp:{name}", meaning, value)
