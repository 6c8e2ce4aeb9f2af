"""The metrics of every model in one page."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families

_Series = tuple[str, tuple[tuple[str, str], ...]]  # a sample's name and labels


class Totals:
    """A model's metrics over all the processes that it has had, so that a swap resets no counter."""

    def __init__(self) -> None:
        self._latest = b""
        self._ended: dict[str, tuple[Metric, dict[_Series, float]]] = {}

    def update(self, page: bytes) -> None:
        self._latest = page

    def close_process(self) -> None:
        self._ended = {name: sums for name, sums in self._sums().items() if sums[0].type != "gauge"}
        self._latest = b""

    def families(self, labels: Mapping[str, str]) -> Iterator[Metric]:
        for described, values in self._sums().values():
            family = Metric(described.name, described.documentation, described.type)
            for (name, own_labels), value in values.items():
                family.add_sample(name, {**labels, **dict(own_labels)}, value)
            yield family

    def _sums(self) -> dict[str, tuple[Metric, dict[_Series, float]]]:
        sums = {name: (family, dict(values)) for name, (family, values) in self._ended.items()}
        for family in parse_page(self._latest):
            _, values = sums.setdefault(family.name, (family, {}))
            for sample in family.samples:
                series = (sample.name, tuple(sample.labels.items()))
                values[series] = values.get(series, 0) + sample.value
        return sums


def parse_page(page: bytes) -> Iterable[Metric]:
    return text_string_to_metric_families(page.decode())


@dataclass(frozen=True, slots=True)
class _Collected:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def write_page(families: Iterable[Metric]) -> bytes:
    """Prometheus wants all the samples of one name together."""
    merged: dict[str, Metric] = {}
    for family in families:
        if merged.setdefault(family.name, family) is not family:
            merged[family.name].samples += family.samples
    return generate_latest(_Collected(merged.values()))
