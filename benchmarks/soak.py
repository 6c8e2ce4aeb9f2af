"""Many clients on a small pool for a long time. Exits with 1 if a reply is wrong, a cell leaks or memory grows.

python -m benchmarks.soak [--model FILE] [--minutes 10] [--router] [-- SERVER FLAGS]
"""

import argparse
import asyncio
import contextlib
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psutil

from benchmarks.contestant import SLOTWISE, Contestant
from benchmarks.soak_requests import MIX, REFERENCES, WINDOW, Client, Killed, Reference, Refused, Wrong
from tests.tiny_models import write_llama

SLOTS, POOL = 8, 1536  # the slots' requests cannot all fit at once
PATIENCE = 300  # seconds for one request
WARM_UP = 0.3  # of the run
MIB = 1 << 20
MODELS, MODELS_MAX = "abc", 2  # behind a router
KILL_EVERY = 15  # seconds


@dataclass
class Tally:
    right: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)
    killed: Counter[str] = field(default_factory=Counter)
    kills: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    memory: list[int] = field(default_factory=list)


async def keep_asking(client: Client, deadline: float, tally: Tally) -> None:
    while time.monotonic() < deadline:
        [kind] = client.rng.choices(list(MIX), list(MIX.values()))
        try:
            async with asyncio.timeout(PATIENCE):
                await kind(client)
            tally.right[kind.__name__] += 1
        except Refused:
            tally.refused[kind.__name__] += 1
            await asyncio.sleep(1)
        except Killed as error:
            (tally.killed if tally.kills else tally.faults)[kind.__name__ if tally.kills else str(error)] += 1
            await asyncio.sleep(1)
        except (Wrong, OSError, EOFError, ValueError, LookupError) as error:
            tally.faults[f"{kind.__name__}: {error!r}"] += 1
            await asyncio.sleep(1)


async def keep_killing(server: Contestant, deadline: float, tally: Tally) -> None:
    """Any child will do: one that serves, loads or stops, or the one that was started ahead."""
    rng = random.Random(0)
    while time.monotonic() + 2 * KILL_EVERY < deadline:
        await asyncio.sleep(rng.uniform(0.5, 1.5) * KILL_EVERY)
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            rng.choice(psutil.Process(server.process.pid).children()).kill()
            tally.kills += 1


async def soak(server: Contestant, options: argparse.Namespace, tally: Tally) -> None:
    models = list(MODELS) if options.router else [""]
    references: dict[str, list[Reference]] = {model: [] for model in models}
    clients = [
        Client(server.port, seed, references[model := models[seed % len(models)]], options.tolerance, model)
        for seed in range(max(options.clients, len(models)))
    ]
    for model, client in zip(models, clients, strict=False):
        references[model] += [await client.reference() for _ in range(REFERENCES)]
    deadline = time.monotonic() + 60 * options.minutes
    killing = [keep_killing(server, deadline, tally)] if options.router else []
    asking = asyncio.gather(*(keep_asking(client, deadline, tally) for client in clients), *killing)
    while time.monotonic() < deadline:
        if server.process.poll() is not None:
            sys.exit(f"The server died, with status {server.process.returncode}")
        tally.memory.append(psutil.Process(server.process.pid).memory_info().rss)
        await asyncio.sleep(0.5)
    await asking
    print(f"Largest difference from a cold run: {max(client.largest_drift for client in clients):.4f}")


def metrics(server: Contestant, model: str = MODELS[0]) -> dict[str, float]:
    lines = httpx.get(f"{server.url}/metrics", params={"model": model}, timeout=PATIENCE).text.splitlines()
    return {line.rpartition(" ")[0]: float(line.split()[-1]) for line in lines if not line.startswith("#")}


def check_router(server: Contestant, tally: Tally) -> None:
    now = metrics(server, "")

    def total(*parts: str) -> int:
        return int(sum(value for name, value in now.items() if all(part in name for part in parts)))

    swaps, failures = (total("slotwise_model_events_total", event) for event in ("eviction", "failure"))
    children = len(psutil.Process(server.process.pid).children())
    print(f"{swaps} swaps, {tally.kills} children killed, {failures} failures, {children} children at the end")
    print(f"{total('cache_hit_tokens_total', 'disk')} tokens fetched from disk")
    checks = {
        "no model was swapped": swaps,
        "a child died that was not killed": failures <= tally.kills,
        "children were left behind": children <= MODELS_MAX + 1,
    }
    tally.faults.update(fault for fault, holds in checks.items() if not holds)


def check_pool(server: Contestant, tally: Tally) -> None:
    asyncio.run(server.post("/tokenize", {"model": MODELS[0], "content": ""}))  # a router loads it
    held = ('slotwise_pool_cells{state="running"}', "llamacpp:requests_processing", "llamacpp:requests_deferred")
    deadline = time.monotonic() + 10  # for the last clients that left to be noticed
    while any(map((now := metrics(server)).get, held)) and time.monotonic() < deadline:
        time.sleep(0.1)
    tally.faults.update(f"{name} is {now[name]:.0f}" for name in (*held, "slotwise_failed_steps_total") if now[name])
    hits = now['slotwise_cache_hit_tokens_total{tier="ram"}']
    print(
        f"{now['slotwise_preemptions_total']:.0f} preemptions, {now['slotwise_shifts_total']:.0f} shifts, "
        f"{now['llamacpp:spec_decode_num_accepted_tokens_total']:.0f} drafted tokens accepted, "
        f"{hits:.0f} tokens fetched from RAM"
    )
    reused, sent = fill_pool(server)
    print(f"Prompts that fill the pool of {POOL} cells, sent again, found {reused:.0f} of {sent} tokens still in it")
    if reused < sent:
        tally.faults["part of the pool can no longer be used"] += 1


def fill_pool(server: Contestant) -> tuple[float, int]:
    """A leaked cell counts as cached, so it shows only when new prompts need the whole pool and cannot all stay."""
    prompts = [[40 + number] * (WINDOW - 2) for number in range(POOL // WINDOW)]
    hits = []
    for _ in range(2):
        for prompt in prompts:
            body = {"model": MODELS[0], "prompt": prompt, "max_tokens": 1, "cache_salt": "last"}
            asyncio.run(server.post("/v1/completions", body))
        hits.append(metrics(server)['slotwise_cache_hit_tokens_total{tier="pool"}'])
    return hits[1] - hits[0], sum(len(prompt) - 1 for prompt in prompts)  # a last token is always computed


def check_memory(tally: Tally, allowed: float) -> None:
    settled = tally.memory[int(WARM_UP * len(tally.memory)) :]
    quarter = max(1, len(settled) // 4)
    medians = [statistics.median(settled[i : i + quarter]) / MIB for i in range(0, len(settled) - quarter + 1, quarter)]
    print("Resident MiB in each quarter after warm-up:", *(f"{median:.1f}" for median in medians))
    if medians[-1] - medians[0] > allowed:
        tally.faults[f"memory grew by {medians[-1] - medians[0]:.1f} MiB"] += 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="a GGUF file (default: a tiny random model, which gets the most requests in)")
    parser.add_argument("--router", action="store_true", help="three models in two places, and killed children")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--tolerance", type=float, default=0.05, help="from a cold run; quantised weights need more")
    parser.add_argument("--growth", type=float, default=10, help="MiB that memory may grow after warm-up")
    parser.add_argument("flags", nargs="*", help="for the server")
    return parser.parse_args()


def model_flags(options: argparse.Namespace, folder: Path) -> list[str]:
    if not options.router:
        return ["-m", str(options.model or write_llama(folder / "tiny.gguf"))]
    os.environ["HF_HUB_CACHE"] = os.environ["SLOTWISE_CACHE"] = str(folder)  # or it would list the downloads too
    for seed, name in enumerate(MODELS):
        if options.model:
            (folder / f"{name}.gguf").symlink_to(Path(options.model).resolve())
        else:  # their weights differ, so a reply from the wrong one shows
            write_llama(folder / f"{name}.gguf", seed=seed)
    return ["--models-dir", str(folder), "--models-max", str(MODELS_MAX)]


def main() -> int:
    options, tally = parse_arguments(), Tally()
    with tempfile.TemporaryDirectory() as folder:
        flags = f"-c {POOL} -np {SLOTS} --kv-unified --context-shift -cram 32 --max-queue 48 --metrics".split()
        flags += ["--kv-unified-per-slot", str(WINDOW)]
        command = [SLOTWISE, *model_flags(options, Path(folder)), *flags, *options.flags]
        with Contestant(command) as server:
            asyncio.run(soak(server, options, tally))
            check_pool(server, tally)
            if options.router:
                check_router(server, tally)
    check_memory(tally, options.growth)
    print(f"\n{'':12}{'right':>8}{'429':>8}{'killed':>8}")
    for name in (kind.__name__ for kind in MIX):
        print(f"{name:12}{tally.right[name]:8}{tally.refused[name]:8}{tally.killed[name]:8}")
        tally.faults.update([] if tally.right[name] else [f"no {name} was answered"])
    for fault, count in tally.faults.most_common(20):
        print(f"FAULT x{count}: {fault}")
    print(f"{tally.right.total()} right, {tally.refused.total()} refused, {tally.faults.total()} faults")
    return 1 if tally.faults else 0


if __name__ == "__main__":
    sys.exit(main())
