"""Work that goes on beside the steps: encoding images, and moving sequences in and out of the pool."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from slotwise.slots.cache.pool import Pool
from slotwise.slots.cache.snapshot import Snapshot
from slotwise.slots.request import Scope
from slotwise.slots.slot import KvSequence, Slot
from slotwise.slots.step import Backend, Export, Import, Operation, State, Transferred
from slotwise.slots.tokens import Media, TokenCache

_CROWDED = 0.25  # with less than this share of the pool free, evictions are near


class Transfers:
    def __init__(self, pool: Pool, backend: Backend, wake: Callable[[], None]) -> None:
        self._pool = pool
        self._store = pool.store
        self._backend = backend
        self._wake = wake
        self._encoder = ThreadPoolExecutor(1, "encoder")
        self._tasks: dict[object, asyncio.Task[None]] = {}  # by the slot or entry that each is for
        self._awaited: dict[Export | Import, asyncio.Future[Transferred]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for task in self._tasks.values():
            task.cancel()
        self._encoder.shutdown(cancel_futures=True)

    def start_for(self, slots: list[Slot]) -> None:
        for slot in slots:
            if isinstance(entry := slot.fetching, Snapshot) and entry not in self._tasks:
                self._start(entry, self._fetch(entry, slot.job.scope, slots))
            elif (media := slot.next_media) and slot.awaits_encoder and slot not in self._tasks:
                self._start(slot, self._encode(slot, media))

    def _start(self, key: object, work: Coroutine[Any, Any, None]) -> None:
        def finished(_: object) -> None:
            del self._tasks[key]
            self._wake()

        self._tasks[key] = asyncio.create_task(work)
        self._tasks[key].add_done_callback(finished)

    async def _encode(self, slot: Slot, media: Media) -> None:
        def encode() -> object:
            return None if slot.job.over else self._backend.encode(media)  # its client may have left the queue

        try:
            encoded = await asyncio.get_running_loop().run_in_executor(self._encoder, encode)
        except Exception as error:
            slot.job.submission.fail(error)
        else:
            if slot.next_media == media:  # it may have been preempted meanwhile
                slot.job.encoded = encoded

    async def _fetch(self, entry: Snapshot, scope: Scope, slots: list[Slot]) -> None:
        try:
            state = await self._store.load(entry)
            if state is None or await self.restore(entry.cache, scope, state) is False:
                self._store.discard(entry)
        finally:
            for slot in slots:
                if slot.fetching is entry:
                    slot.fetching = None

    async def restore(self, tokens: TokenCache, scope: Scope, state: State) -> bool | None:
        """Make a stored sequence an idle one. False if the engine refuses it, and None if there is no room."""
        arrival = self._pool.adopt(tokens, scope, state)
        if arrival is None:
            return None
        return arrival in (await self._applied(arrival)).imports

    async def export(self, sequence: KvSequence, length: int) -> State:
        """The engine's state for the first `length` cells of a sequence."""
        self._pool.operations.append(export := Export(sequence.id, sequence.cache.position(length)))
        return (await self._applied(export)).exports.get(export, b"")

    async def _applied(self, operation: Export | Import) -> Transferred:
        """Wait for the step that carries the operation."""
        self._awaited[operation] = asyncio.get_running_loop().create_future()
        self._wake()
        return await self._awaited[operation]

    def settle(self, applied: list[Operation], transferred: Transferred) -> None:
        self._pool.settle(applied, transferred)
        for operation in applied if self._awaited else ():
            waiter = self._awaited.pop(operation, None) if isinstance(operation, Export | Import) else None
            if waiter and not waiter.cancelled():
                waiter.set_result(transferred)

    def worth_archiving(self) -> bool:
        ledger = self._pool.ledger
        useful = self._store.disk or (self._store.enabled and ledger.free < _CROWDED * ledger.size)
        return bool(useful) and not all(sequence.archived for sequence in self._pool.idle.values())

    def archive_one(self) -> bool:
        """Copying now spares a later step the delay, and puts it on disk in case the process is killed."""
        return any(self._pool.archive(sequence) for sequence in self._pool.idle.values())

    async def save_all(self) -> None:
        """Write every idle sequence to the disk tier, one at a time to bound the memory it takes."""
        while self._store.disk and self.archive_one():
            export = self._pool.operations[-1]
            assert isinstance(export, Export)
            await self._applied(export)
            await self._store.written()
        await self._store.written()
