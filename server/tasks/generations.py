"""The generations that are being streamed, and the output that is kept so that a client can resume one."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

from slotwise.server.tasks.generate import Generation
from slotwise.server.tasks.output_log import OutputLog

MAX_STREAM_BYTES = 4 << 20
MAX_TOTAL_BYTES = 64 << 20
MAX_STREAMS = 1000
KEEP_SECONDS = 300  # after the end

Write = Callable[[bytes], Awaitable[None]]
Produce = Callable[[Write], Awaitable[None]]  # writes a generation's output, in some dialect

_Key = tuple[str, str]  # an owner, and an id or a name


@dataclass(slots=True)
class _Kept:
    output: OutputLog
    pending: asyncio.Task[None] | asyncio.TimerHandle  # the task that writes it; after its end, the timer that drops it


class Generations:
    """Finds a running generation by its id, and kept output by its name. Only the owner can reach either."""

    def __init__(self) -> None:
        self._running: dict[_Key, Generation] = {}
        self._kept: dict[_Key, _Kept] = {}  # oldest first
        self._size = 0

    @property
    def any_running(self) -> bool:
        return bool(self._running)

    def running(self, owner: str, id: str) -> Generation | None:
        return self._running.get((owner, id))

    async def run(self, generation: Generation, produce: Produce, write: Write) -> None:
        key = (generation.owner, generation.id)
        self._running[key] = generation
        try:
            await produce(write)
        finally:
            del self._running[key]

    def run_detached(self, generation: Generation, name: str, produce: Produce) -> None:
        """Run it into its own log, which is kept under `name` in place of any earlier one."""
        self.drop(generation.owner, name)
        key = (generation.owner, name)
        self._kept[key] = _Kept(generation.output, asyncio.create_task(self._record(key, generation, produce)))
        self._make_room()

    def output(self, owner: str, name: str) -> OutputLog | None:
        kept = self._kept.get((owner, name))
        return kept.output if kept else None

    def outputs(self, owner: str, names: Collection[str]) -> dict[str, OutputLog]:
        """Those with one of these names, alone or followed by "::" and anything."""

        def is_wanted(name: str) -> bool:
            return name in names or any(name[:at] in names for at in range(len(name)) if name.startswith("::", at))

        return {name: kept.output for (own, name), kept in self._kept.items() if own == owner and is_wanted(name)}

    def drop(self, owner: str, name: str) -> None:
        """Stop the generation if it still runs, and forget its output."""
        if kept := self._kept.pop((owner, name), None):
            kept.pending.cancel()
            kept.output.end()
            self._size -= kept.output.size

    async def _record(self, key: _Key, generation: Generation, produce: Produce) -> None:
        output = generation.output

        async def write(data: bytes) -> None:
            if output.ended_at is None:
                output.append(data)
                self._size += len(data)
                self._shorten(output, output.size - max(MAX_STREAM_BYTES, len(data)))
                self._make_room()

        try:
            await self.run(generation, produce, write)
        except Exception as error:  # it failed before any output, so there is nothing to resume
            output.end(error)
            self.drop(*key)
        else:
            output.end()
            self._kept[key].pending = asyncio.get_running_loop().call_later(KEEP_SECONDS, self.drop, *key)

    def _shorten(self, output: OutputLog, count: int) -> None:
        before = output.size
        output.drop_oldest(count)
        self._size -= before - output.size

    def _make_room(self) -> None:
        """Finished streams go first, oldest first. Then the longest log loses its start, but no generation stops."""
        while self._size > MAX_TOTAL_BYTES or len(self._kept) > MAX_STREAMS:
            if finished := next((key for key, kept in self._kept.items() if kept.output.ended_at is not None), None):
                self.drop(*finished)
            elif self._size > MAX_TOTAL_BYTES:
                longest = max((kept.output for kept in self._kept.values()), key=lambda output: output.size)
                self._shorten(longest, (longest.size + 1) // 2)
            else:
                return
