"""The memory that settings need, as the engine works it out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from slotwise.server.flags.table import Settings
from slotwise.server.loading.engine_options import (
    context_options,
    draft_context_options,
    draft_model_options,
    loading_options,
    model_source,
)
from slotwise.server.loading.fit.bound import size_of_files
from slotwise.server.loading.purpose import purpose_of
from slotwise.server.loading.scheduling import wants_draft_model
from slotwise.server.models.locate import locate
from slotwise.slots.llama.binding.devices import RAM
from slotwise.slots.llama.binding.memory import MemoryUse, context_use, projector_use
from slotwise.slots.llama.models.model import Model
from slotwise.slots.llama.step.context import ContextOptions, create_context, drafts_with_head, free_context
from slotwise.slots.step import Limits


@dataclass(frozen=True, slots=True)
class Estimate:
    uses: dict[str, MemoryUse]  # by place: RAM, or a device's name
    limits: Limits
    layers: int  # that can go to a GPU

    def excess(self, budgets: Mapping[str, int]) -> dict[str, int]:
        """The places that would overflow, and by how much."""
        over = {place: use.total - budgets[place] for place, use in self.uses.items() if place in budgets}
        return {place: size for place, size in over.items() if size > 0}


def size_as_json(size: Estimate) -> dict[str, Any]:
    """In llama-server's shape."""
    devices = [
        ({"kind": "host", "name": "Host"} if place == RAM else {"kind": "gpu", "name": place})
        | {"model": use.weights + use.projector + use.draft, "context": use.cache, "compute": use.compute}
        for place, use in size.uses.items()
    ]
    return {"n_ctx": size.limits.cells, "devices": devices}


def draft_path(settings: Settings) -> Path | None:
    if not wants_draft_model(settings):
        return None
    source = replace(model_source(settings), path=settings.draft_model, repo=settings.draft_repo)
    return locate(replace(source, file="", projector=False)).path


class Estimator:
    """Has the engine lay out the models and their contexts without allocating any of them."""

    def __init__(
        self, path: Path, settings: Settings, projector: Path | None = None, draft: Path | None = None
    ) -> None:
        self._path = path
        options = loading_options(settings, path)
        self._options = replace(options, dry_run=True, adapters=(), check_tensors=False)
        self._has_head = options.head
        self._projector = projector_use(projector, settings.mmproj_offload) if projector else []
        self.model = Model(path, self._options)
        self._draft = Model(draft, replace(draft_model_options(settings, draft), dry_run=True)) if draft else None

    def __call__(self, settings: Settings) -> Estimate:
        head = self._has_head and (settings.head_by_default or bool(settings.spec_types))
        if (settings.gpu_layers, head) != (self._options.gpu_layers, self._options.head):
            self._options = replace(self._options, gpu_layers=settings.gpu_layers, head=head)
            self.model.close()
            self.model = Model(self._path, self._options)
        purpose = purpose_of(self.model, settings)
        options = context_options(settings, purpose)
        uses, limits = _measure(self.model, options)
        for place, size in self._projector:
            uses.setdefault(place, MemoryUse()).projector += size
        if self._draft and purpose.generates:
            for place, use in _measure(self._draft, draft_context_options(settings, options))[0].items():
                uses.setdefault(place, MemoryUse()).draft += use.total
        # An adapter's tensors go wherever those that they change are.
        max(uses.values(), key=lambda use: use.weights).weights += size_of_files(path for path, _ in settings.adapters)
        return Estimate(uses, limits, self.model.layers + 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.model.close()
        if self._draft:
            self._draft.close()


def _measure(model: Model, options: ContextOptions) -> tuple[dict[str, MemoryUse], Limits]:
    context, limits = create_context(model, options)
    try:
        uses = context_use(context)
        if limits.drafts and drafts_with_head(model, options):
            head, _ = create_context(model, options, head_of=context)
            for place, use in context_use(head).items():
                uses.setdefault(place, MemoryUse()).draft += use.cache + use.compute
            free_context(head)
        return uses, limits
    finally:
        free_context(context)
