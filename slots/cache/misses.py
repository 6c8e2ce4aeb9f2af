"""Why a request did not find more of its prompt in the cache. Only the request's own scope is looked at."""

from slotwise.slots.cache.history import History
from slotwise.slots.cache.pool import Pool
from slotwise.slots.cache.store import SHORTEST
from slotwise.slots.job import Job
from slotwise.slots.request import CacheMiss, Embed
from slotwise.slots.slot import KvSequence

_ALWAYS_SHARED = 1  # on most models, every prompt starts with the same token


class Misses:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._history = History()

    def remember(self, job: Job, sequence: KvSequence) -> None:
        """Note what a job that is over leaves to the cache. A context shift counts as evicting its prompt."""
        tokens, keep = job.request.prompt if job.usage.shifts else sequence.cache, job.request.keep
        length = len(tokens) if keep is None else min(len(tokens), keep)
        if length and self._pool.limits.caches:
            self._history.add(job.owner, job.scope, tokens, length)

    def explain(self, job: Job, source: KvSequence | None, cached: int) -> CacheMiss | None:
        """For a job that starts from `cached` cells of `source`. None if it only repeats or extends an earlier one."""
        pool, request, limit = self._pool, job.request, job.reusable
        if not request.reuse_cache:
            return CacheMiss("disabled")
        if limit == 0 and (not pool.limits.caches or isinstance(request.goal, Embed)):
            return CacheMiss("not_reusable")
        if limit == 0 and request.queries:
            return CacheMiss("disabled")
        if cached == limit:
            return None
        seen, went_on = self._history.match(job.owner, job.scope, job.tokens)
        in_pool = cached if pool.limits.rewinds else pool.parting(job.tokens, job.scope, limit)
        if in_pool > seen:  # it is still running, came from a file, or is the operator's system prompt
            if source and source.scope != job.scope and in_pool == cached:
                return CacheMiss("first_seen")
            seen, went_on = in_pool, source is None or in_pool > cached or len(source.cache) > cached
        if seen <= _ALWAYS_SHARED:
            return CacheMiss("first_seen")
        seen = job.tokens.floor(min(seen, limit))
        if reason := self._loss(job, cached, in_pool, seen):
            return reason
        return CacheMiss("diverged", seen) if went_on and seen < limit else None

    def _loss(self, job: Job, cached: int, in_pool: int, seen: int) -> CacheMiss | None:
        """Why tokens that were computed before must be computed again, if any must."""
        if self._pool.limits.rewinds:
            return CacheMiss("evicted", seen) if seen > cached else None
        if seen - cached <= min(SHORTEST, cached // 2):  # a checkpoint lies a few tokens before the end of a prompt
            return None
        held = in_pool >= seen or self._pool.store.parting(job.tokens, job.scope, seen) >= seen
        return CacheMiss("not_reusable" if held else "evicted", seen)
