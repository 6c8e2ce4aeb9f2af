"""--fit: shrinks an unset -c and -ngl to the memory at hand."""

import bisect
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from slotwise.server.flags.table import Settings
from slotwise.server.loading.engine_options import context_options, slot_count
from slotwise.server.loading.fit.bound import generous_bound
from slotwise.server.loading.fit.estimate import Estimate, Estimator, draft_path
from slotwise.server.loading.machine import free_memory
from slotwise.server.loading.purpose import Purpose
from slotwise.slots.llama.binding.devices import RAM, offload_devices
from slotwise.slots.llama.binding.memory import can_measure
from slotwise.slots.llama.binding.native import EngineError, has_gpu
from slotwise.slots.llama.step.context import CELL_PADDING

log = logging.getLogger("slotwise")
S = TypeVar("S", bound=Settings)

MIB = 1 << 20
AUTO_LAYERS = -1


def free_by_place() -> dict[str, int]:
    return {device.name: device.free for device in offload_devices() if device.total} | {RAM: free_memory()}


def budgets_of(settings: Settings, free: Mapping[str, int]) -> dict[str, int]:
    """What is free, less --fit-target, whose last figure stands for the places that have none."""
    places = sorted(free, key=lambda place: (*(settings.devices or ()), place).index(place))
    margins = settings.fit_margins + settings.fit_margins[-1:] * len(places)
    return {place: free[place] - margin * MIB for place, margin in zip(places, margins, strict=False)}


def fitted(settings: S, path: Path, projector: Path | None = None) -> S:
    """The settings to load `path` with. This costs a look at the file's header unless memory may be short."""
    if not settings.fit:
        return settings
    on_gpu = has_gpu() and settings.devices != ()
    budgets = free_by_place()
    # The margin is for choosing a size. Sizes that the user chose get a warning only if they cannot fit at all.
    if not settings.ctx_size or (on_gpu and settings.gpu_layers == AUTO_LAYERS):
        budgets = budgets_of(settings, budgets)
    draft = draft_path(settings)
    bound = generous_bound(settings, path, projector) + (generous_bound(settings, draft, None) if draft else 0)
    if bound < (min(budgets.values()) if on_gpu else budgets[RAM]):
        return settings
    if not can_measure():
        log.warning("--fit is off, because it needs slotwise's kernel library. Memory may be short: set -c")
        return settings
    try:
        with Estimator(path, settings, projector, draft) as estimate:
            return shrink(settings, estimate, budgets)
    except EngineError as error:
        log.debug("--fit could not measure the model: %s", error)  # loading it will say why
        return settings


def shrink(settings: S, estimate: Callable[[Settings], Estimate], budgets: Mapping[str, int]) -> S:
    """Give up an MTP head that no flag asked for, then window, down to --fit-ctx, and then layers on the GPU."""
    wanted = estimate(settings)
    if not wanted.excess(budgets):
        return settings
    without_head = replace(settings, head_by_default=False)
    if settings.head_by_default and estimate(without_head) != wanted:
        log.warning("--fit: the model's MTP head is left out for lack of memory; --spec-type draft-mtp keeps it")
        return shrink(without_head, estimate, budgets)
    chosen = settings
    if not settings.ctx_size:
        shares = 1 if context_options(settings, Purpose()).shared_window else slot_count(settings)
        step = CELL_PADDING * shares
        sizes = range(-(-settings.fit_ctx // CELL_PADDING) * step, wanted.limits.cells + 1, step)
        if len(sizes) > 1 and (limiting := _limiting(estimate(replace(settings, ctx_size=sizes[0])), wanted, budgets)):
            size = _largest(sizes, lambda size: not estimate(replace(settings, ctx_size=size)).excess(limiting))
            chosen = replace(settings, ctx_size=size)
            log.warning("--fit: using -c %d, as %d would not fit in free memory", size, wanted.limits.cells)

    def fits_devices(layers: int) -> bool:
        return estimate(replace(chosen, gpu_layers=layers)).excess(budgets).keys() <= {RAM}

    if settings.gpu_layers == AUTO_LAYERS and not fits_devices(AUTO_LAYERS):
        chosen = replace(chosen, gpu_layers=_largest(range(wanted.layers), fits_devices))
        log.warning("--fit: using -ngl %d, as all %d would not fit in free VRAM", chosen.gpu_layers, wanted.layers)
    for place, size in estimate(chosen).excess(budgets).items():
        log.warning("--fit: %s is %d MiB short; `slotwise inspect` shows what needs it", place, -(-size // MIB))
    return chosen


def _limiting(smallest: Estimate, wanted: Estimate, budgets: Mapping[str, int]) -> dict[str, int]:
    """The budgets of the short places that a smaller window helps: it cures them, or they hold KV cells for it."""
    still_short = smallest.excess(budgets)
    return {
        place: budgets[place]
        for place in wanted.excess(budgets)
        if place not in still_short or smallest.uses[place].cache < wanted.uses[place].cache
    }


def _largest(choices: range, fits: Callable[[int], bool]) -> int:
    """The last choice that fits, or else the first."""
    return choices[max(0, bisect.bisect_left(choices, True, key=lambda choice: not fits(choice)) - 1)]
