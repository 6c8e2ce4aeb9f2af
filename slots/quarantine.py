"""Keeps one request's infinite or NaN values from spoiling the others.

Attention weighs a hidden cell by zero, and zero times NaN is NaN. So one bad cell, even a freed one, can spoil any
sequence, and bad output does not show whose fault it is. The pool is wiped, and those that were running are suspects.
Each is computed afresh and alone until it gives output. One that fails even so is refused, which clears the rest.
"""

import logging

from slotwise.slots.cache.pool import Pool
from slotwise.slots.errors import Unservable
from slotwise.slots.planner import Planner
from slotwise.slots.slot import Slot

log = logging.getLogger("slotwise")


def quarantine(spoiled: list[Slot], slots: list[Slot], pool: Pool, planner: Planner) -> None:
    """`spoiled` are those of `slots` whose output in the latest step was not finite."""
    log.warning("the model gave infinite or NaN values, so the pool is emptied and running requests start again")
    culprit = next((slot for slot in spoiled if slot.job.suspect), None)
    for slot in slots:
        slot.job.suspect = culprit is None and (slot.job.suspect or slot.running)
        pool.truncate(slot.sequence, 0)
        if slot.running:
            planner.suspend(slot)
    for slot in spoiled:
        job = slot.job
        if slot.fetched and (entry := pool.store.find(job.tokens, job.scope, len(job.tokens))[0]):  # may be the source
            pool.store.discard(entry)
    pool.wipe()
    if culprit:
        cause = " at these LoRA scales" if any(culprit.job.adapters) else ""
        culprit.job.submission.fail(Unservable(f"the model's numbers overflow on this request{cause}"))
