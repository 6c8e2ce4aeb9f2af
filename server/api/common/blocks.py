"""A reply as a list of blocks that open, grow and close, which is how Responses and Messages both see it."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Literal, Protocol

from slotwise.server.api.http.dialect import named_frame
from slotwise.server.api.http.routing import Json
from slotwise.server.parsers.parts import CallArguments, CallStart, Part, Reasoning
from slotwise.server.tasks.generate import Generation
from slotwise.server.tasks.replies import Delta
from slotwise.slots.request import Finished, Prefilled, Progress, Usage


@dataclass(slots=True)
class Block:
    index: int
    kind: Literal["reasoning", "text", "call"]
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    tokens: int = 0
    cut_short: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Writer(Protocol):
    """Turns what happens to a reply into a dialect's events. Each event has a `type`."""

    def queued(self) -> Iterator[Json]: ...
    def progress(self, progress: Progress) -> Iterator[Json]: ...
    def begin(self, usage: Usage) -> Iterator[Json]: ...
    def open(self, block: Block) -> Iterator[Json]: ...
    def grow(self, block: Block, text: str) -> Iterator[Json]: ...
    def close(self, block: Block) -> Iterator[Json]: ...
    def end(self, blocks: list[Block], finished: Finished) -> Iterator[Json]: ...


async def written_events(generation: Generation, writer: Writer) -> AsyncGenerator[list[Json], None]:
    blocks: list[Block] = []
    opening = writer.queued()  # used up by the first batch, which comes as soon as the request is in the queue
    async with aclosing(generation.events()) as batches:
        async for events in batches:
            written = list(opening)
            for event in events:
                if isinstance(event, Progress):
                    written += writer.progress(event)
                elif isinstance(event, Prefilled):
                    written += writer.begin(event.usage)
                elif isinstance(event, Delta):
                    for part in event.parts:
                        written += _add(part, blocks, writer)
                    if blocks:
                        blocks[-1].tokens += len(event.samples)
                elif isinstance(event, Finished):
                    if blocks:
                        blocks[-1].cut_short = event.reason in ("length", "window")
                        written += writer.close(blocks[-1])
                    written += writer.end(blocks, event)
            yield written


def _add(part: Part, blocks: list[Block], writer: Writer) -> Iterator[Json]:
    opened = None
    if isinstance(part, CallStart):
        opened = Block(len(blocks), "call", part.id, part.name)
    elif not isinstance(part, CallArguments):
        kind: Literal["reasoning", "text"] = "reasoning" if isinstance(part, Reasoning) else "text"
        if part.text and (not blocks or blocks[-1].kind != kind):
            opened = Block(len(blocks), kind)
    if opened:
        if blocks:
            yield from writer.close(blocks[-1])
        blocks.append(opened)
        yield from writer.open(opened)
    if not isinstance(part, CallStart) and part.text:
        blocks[-1].pieces.append(part.text)
        yield from writer.grow(blocks[-1], part.text)


async def write_whole(generation: Generation, writer: Writer) -> None:
    """For a request that does not stream: the writer is left holding the reply."""
    async with aclosing(written_events(generation, writer)) as batches:
        async for _ in batches:
            pass


async def named_frames(generation: Generation, writer: Writer) -> AsyncGenerator[bytes, None]:
    async with aclosing(written_events(generation, writer)) as batches:
        async for events in batches:
            yield b"".join(map(named_frame, events))
