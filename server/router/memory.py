"""How much memory a model needs, and whether there is that much."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from slotwise.server.api.http.routing import Json
from slotwise.server.errors import StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.loading.engine_options import context_options, model_source, slot_count
from slotwise.server.loading.fit.estimate import Estimate, Estimator, draft_path, size_as_json
from slotwise.server.loading.fit.shrink import MIB
from slotwise.server.loading.projector import projector_path
from slotwise.server.loading.purpose import Purpose
from slotwise.server.models.locate import locate
from slotwise.server.runtime import Runtime
from slotwise.slots.llama.binding.memory import MemoryUse, can_measure
from slotwise.slots.llama.binding.native import EngineError


@dataclass(frozen=True, slots=True)
class Needs:
    least: Estimate | None = None  # with the smallest window that --fit may choose
    most: Estimate | None = None  # with the window that the flags ask for
    taken: Estimate | None = None  # while it is loaded

    def as_json(self) -> Json:
        sizes = {"min": self.least, "max": self.most, "effective": self.taken}
        status = "measured" if self.least else "unmeasured"
        return {"status": status} | {name: size and size_as_json(size) for name, size in sizes.items()}


def measure(settings: Settings) -> Needs:
    """Has the engine lay the model out, so it is for a child to call."""
    if not can_measure():
        raise StartupError("--models-memory-margin needs slotwise's kernel library to measure memory")
    local = locate(model_source(settings))
    try:
        with Estimator(local.path, settings, projector_path(settings, local), draft_path(settings)) as estimate:
            least = most = estimate(settings)
            shares = 1 if context_options(settings, Purpose()).shared_window else slot_count(settings)
            if settings.fit and not settings.ctx_size and settings.fit_ctx * shares < most.limits.cells:
                least = estimate(replace(settings, ctx_size=settings.fit_ctx * shares))
            return Needs(least, most)
    except EngineError as error:
        raise local.refusal(error) from None


def taken_by(runtime: Runtime, needs: Needs) -> Estimate:
    """The engine's own account, with the estimates for the projector and the draft model, which it leaves out."""
    uses = runtime.backend.memory_use()
    for place, estimated in needs.most.uses.items() if needs.most else ():
        use = uses.setdefault(place, MemoryUse())
        use.projector, use.draft = estimated.projector, 0 if runtime.backend.head else estimated.draft
    return replace(runtime.memory, uses=uses)


class MemoryLedger:
    def __init__(self, margin_mib: int) -> None:
        self._margin = margin_mib * MIB
        self._without_models: dict[str, int] = {}

    def room(self, free: Mapping[str, int], others: Iterable[Needs]) -> dict[str, int]:
        """What a new model may take in each place.

        The system counts mapped weights and untouched caches as free, so the others' own estimates are a second bound.
        """
        taken = [estimate.uses for needs in others if (estimate := needs.taken or needs.least)]
        if not taken:
            self._without_models = dict(free)
        room = {}
        for place, size in free.items():
            held = sum(uses[place].total for uses in taken if place in uses)
            room[place] = min(size, self._without_models.get(place, size) - held) - self._margin
        return room
