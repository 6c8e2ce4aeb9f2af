"""Asks the questions, of one state or of a table's rows."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from slotwise.server.errors import RequestError, StartupError
from slotwise.server.models.cache import expanded
from slotwise.server.modes.decide import Flags
from slotwise.server.modes.decide.client import Client, Json, connect, digest
from slotwise.server.modes.decide.inputs import Columns, is_filled, open_table, read_questions
from slotwise.server.modes.decide.journal import Journal, open_journal
from slotwise.server.modes.decide.outputs import answered_table, check_output, mark_sure, write_whole
from slotwise.server.modes.decide.progress import showing_progress
from slotwise.server.modes.terminal import note
from slotwise.server.tables.reading import text_of
from slotwise.server.tables.table import Layout, Table, TableError

_AT_ONCE = 8  # rows in flight, which the scheduler computes in the same batches


async def decide_state(settings: Flags) -> None:
    questions = read_questions(settings.questions, "--questions")
    try:
        state = settings.state or ("" if sys.stdin.isatty() else text_of(sys.stdin.buffer.read()))
    except TableError as error:
        raise StartupError(f"standard input: {error}") from None
    if not state.strip():
        raise StartupError("there is no state: pass --state TEXT or --input FILE, or pipe a text in")
    async with connect(settings) as client:
        answers = await _ask(client, state.strip(), questions)
    if settings.threshold is not None:
        mark_sure(answers, settings.threshold)
    _print(json.dumps(answers, indent=2, ensure_ascii=False).encode() + b"\n")


async def decide_table(settings: Flags) -> None:
    questions, source = read_questions(settings.questions, "--questions"), expanded(settings.input)
    table = open_table(source, Layout(settings.delimiter, settings.header), settings.state_column)
    states = _states(source, table, settings.state_column)
    output = _output(settings, source)
    run = {"input": digest(states), "questions": digest(questions)}
    try:
        with open_journal(output) as journal:
            journal.check(settings.overwrite, **run)  # what can be told without waiting for a model
            async with connect(settings) as client:
                await _try_questions(client, questions)
                run["model"] = await client.identity(questions)
                journal.check(settings.overwrite, **run)
                journal.begin(**run)
                await _ask_all(client, states, questions, journal, resumable=output is not None)
                if await client.identity(questions) != run["model"]:
                    note("Warning: the model was changed or taught during the run, so later rows had other answers")
            results = [journal.results[index] for index in range(len(states))]
            for result in results if settings.threshold is not None else ():
                mark_sure(result.get("answers", {}), settings.threshold or 0)
            data = answered_table(table, questions, results)
            if output:
                _refuse_existing(output, settings.overwrite)  # it may have been made in the meantime
                write_whole(output, data)
    except OSError as error:
        raise StartupError(f"cannot write {output}: {error.strerror}") from None
    if output:
        note(f"Wrote {output}")
    else:
        _print(data)
    _report_errors(table, results)


def _states(source: Path, table: Table, chosen: str) -> list[Any]:
    if not table.rows:
        raise StartupError(f"{source}: it has no rows of data")
    columns = Columns(source, table)
    column = columns.state(chosen) if chosen or len(table.columns) > 1 or not columns.filled else columns.filled[0]
    header = f", header on line {table.header}" if table.header else ""
    note(f"{len(table.rows)} rows: states from {column!r}{header}")
    return [row.get(column) for row in columns.rows]


def _output(settings: Flags, source: Path) -> Path | None:
    """None for standard output."""
    if settings.output == "-":
        return None
    output = expanded(settings.output) if settings.output else source.with_stem(f"{source.stem}-decided")
    check_output(output, [source, expanded(settings.questions), expanded(settings.model), *settings.calibrations])
    _refuse_existing(output, settings.overwrite)
    return output


def _refuse_existing(output: Path, overwrite: bool) -> None:
    if output.exists() and not overwrite:
        raise StartupError(f"{output} exists; choose another --output, or pass --overwrite")


async def _ask(client: Client, state: Any, questions: Json) -> Json:
    answers: Json = (await client.post("v1/systemone", {"state": state, "questions": questions}))["answers"]
    return answers


async def _try_questions(client: Client, questions: Json) -> None:
    """A fault in a question stops the run here, so that any later refusal is about its row."""
    for id, answer in (await _ask(client, "Hello.", questions)).items():
        if "warning" in answer:
            note(f"{id}: {answer['warning']}")


async def _ask_all(client: Client, states: list[Any], questions: Json, journal: Journal, resumable: bool) -> None:
    if journal.results:
        note(f"Resuming after {len(journal.results)} rows")
    waiting = (index for index in range(len(states)) if index not in journal.results)

    async def work() -> None:
        for index in waiting:
            journal.add(index, await _result(client, states[index], questions))
            advance(1)

    workers = [asyncio.create_task(work()) for _ in range(_AT_ONCE)]
    try:
        with showing_progress("Deciding", len(states), len(journal.results)) as advance:
            await asyncio.gather(*workers)
    finally:
        for worker in workers:  # every request must have ended before the model is closed
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        if resumable and 0 < len(journal.results) < len(states):
            note(f"Stopped after {len(journal.results)} of {len(states)} rows. The same command resumes.")


async def _result(client: Client, state: Any, questions: Json) -> Json:
    if not is_filled(state):
        return {"error": "the cell is empty"}
    try:
        return {"answers": await _ask(client, state, questions)}
    except RequestError as error:
        if error.status not in (400, 413):
            raise
        await _try_questions(client, questions)  # a router also says 400 of a model that has gone
        return {"error": str(error)}


def _report_errors(table: Table, results: list[Json]) -> None:
    failed = [(row.line, result["error"]) for row, result in zip(table.rows, results, strict=True) if "error" in result]
    if failed:
        summary = f"{len(failed)} of {len(results)} rows have no answer. The first is on line %d: %s" % failed[0]
        if len(failed) == len(results):
            raise StartupError(summary)
        note(summary)


def _print(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
