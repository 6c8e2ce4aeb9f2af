"""Prometheus metrics: llama-server's series under its names, and ours as slotwise_*."""

from collections.abc import Iterator
from dataclasses import replace

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from slotwise.slots.info import PoolInfo
from slotwise.slots.scheduler import Scheduler
from slotwise.slots.stats import Stats

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_DECISION_ROUTES = ("/v1/systemone", "/v1/decisions")


def _ratio(amount: float, per: float) -> float:
    return amount / per if per else 0.0


class Metrics:
    """Reads only what the event loop owns, so a scrape never waits for a step."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        self._scheduler: Scheduler | None = None
        self._at_last_scrape = Stats()
        self._requests = Counter("slotwise_requests", "HTTP requests", ["route", "status"], registry=registry)
        self._decisions = Counter("slotwise_decisions", "Decision requests answered", registry=registry)
        self._durations = Histogram(
            "slotwise_request_seconds", "Time to answer in full", ["route"], buckets=_SECONDS, registry=registry
        )
        self._waits = {
            name: Histogram(f"slotwise_{name}_seconds", meaning, buckets=_SECONDS, registry=registry)
            for name, meaning in [
                ("queue", "Time from submission until computing starts"),
                ("first_token", "Time from submission until the first token"),
                ("between_tokens", "Time between tokens, averaged over those of a step"),
            ]
        }
        registry.register(self)

    def watch(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        scheduler.stats.observe = lambda name, seconds: self._waits[name].observe(seconds)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._durations.labels(route).observe(seconds)
        self._decisions.inc(status == 200 and route in _DECISION_ROUTES)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        if self._scheduler:
            pool = self._scheduler.pool_info()
            yield from self._upstream(self._scheduler.stats, pool)
            yield from _pool_and_cache(self._scheduler, pool)
            self._at_last_scrape = replace(self._scheduler.stats)

    def _upstream(self, now: Stats, pool: PoolInfo) -> Iterator[Metric]:
        before = self._at_last_scrape
        counters = [
            ("prompt_tokens", "Prompt tokens computed", now.prompt_tokens),
            ("prompt_tokens_cached", "Prompt tokens taken from the cache", now.cached_tokens),
            ("prompt_seconds", "Time that requests spent on their prompts", now.prompt_seconds),
            ("tokens_predicted", "Tokens generated", now.generated_tokens),
            ("tokens_predicted_seconds", "Time that requests spent generating", now.generation_seconds),
            ("n_decode", "Steps run", now.steps),
            ("spec_decode_num_draft_tokens", "Tokens drafted", now.drafted_tokens),
            ("spec_decode_num_accepted_tokens", "Drafted tokens accepted", now.accepted_drafts),
            ("spec_decode_num_drafts", "Drafts checked", now.drafts),
        ]
        prompt_rate = _ratio(now.prompt_tokens - before.prompt_tokens, now.prompt_seconds - before.prompt_seconds)
        generation_rate = _ratio(
            now.generated_tokens - before.generated_tokens, now.generation_seconds - before.generation_seconds
        )
        gauges = [
            ("n_tokens_max", "Longest sequence so far", now.longest_sequence),
            ("prompt_tokens_seconds", "Prompt tokens a second since the last scrape", prompt_rate),
            ("predicted_tokens_seconds", "Generated tokens a second since the last scrape", generation_rate),
            ("requests_processing", "Requests that hold a slot", pool.generating + pool.scoring),
            ("requests_deferred", "Requests that wait for a slot", pool.queued),
            ("n_busy_slots_per_decode", "Mean number of requests in a step", _ratio(now.spans, now.steps)),
        ]
        for name, meaning, value in counters:
            yield CounterMetricFamily(f"llamacpp:{name}", meaning, value)
        for name, meaning, value in gauges:
            yield GaugeMetricFamily(f"llamacpp:{name}", meaning, value)


def _pool_and_cache(scheduler: Scheduler, pool: PoolInfo) -> Iterator[Metric]:
    stats = scheduler.stats
    cells = {"running": pool.pinned, "cached": pool.cells - pool.free - pool.pinned, "free": pool.free}
    labelled: list[tuple[GaugeMetricFamily | CounterMetricFamily, dict[str, int]]] = [
        (GaugeMetricFamily("slotwise_pool_cells", "KV cells", labels=["state"]), cells),
        (GaugeMetricFamily("slotwise_cache_bytes", "Size of each cache tier", labels=["tier"]), pool.stored_bytes),
        (CounterMetricFamily("slotwise_cache_hit_tokens", "Prompt tokens reused", labels=["tier"]), stats.hits),
    ]
    for family, values in labelled:
        for label, value in values.items():
            family.add_metric([label], value)
        yield family
    yield GaugeMetricFamily("slotwise_slots", "Slots that can generate at once", scheduler.limits.slots)
    yield CounterMetricFamily("slotwise_preemptions", "Requests set aside for room or priority", stats.preemptions)
    yield CounterMetricFamily("slotwise_shifts", "Context shifts", stats.shifts)
    yield CounterMetricFamily("slotwise_failed_steps", "Steps that the engine failed", stats.failed_steps)
    yield CounterMetricFamily("slotwise_engine_seconds", "Time spent computing in the engine", stats.engine_seconds)
    yield CounterMetricFamily("slotwise_step_seconds", "Time that steps took in all", stats.step_seconds)
