"""Measures how far one answer moves with caching and batching.

Each row is asked three times: alone, again from the cache, and among seven others under a new `cache_salt`, which
computes the state and the prior afresh. Its movement is the widest range of any option's probability.
"""

import argparse
import secrets
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from benchmarks.decisions import FIRST_UNSEEN, TASKS, Json, ask, cases_of, print_row
from slotwise.server.tasks.decide.correction import Matrix

_AT_ONCE = 8


def three_ways(client: httpx.Client, bodies: list[Json]) -> Matrix:
    """Probabilities by way, row and option."""
    first, second = ([body | {"cache_salt": salt} for body in bodies] for salt in map(secrets.token_hex, (8, 8)))
    alone, again = zip(*((ask(client, body), ask(client, body)) for body in first), strict=True)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        together = list(pool.map(partial(ask, client), second))
    return np.array([[list(answer.values()) for answer in way] for way in (alone, again, together)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as for benchmarks.decisions")
    parser.add_argument("--url", default="http://127.0.0.1:9931")
    parser.add_argument("--rows", type=int, default=50)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=["snips", "polarity-noul"])
    arguments = parser.parse_args()
    print("| Task | Rows | Unmoved | Median | Largest | Likeliest option changed |\n|---|--:|--:|--:|--:|--:|")
    with httpx.Client(base_url=arguments.url, timeout=None) as client:
        for name in arguments.only:
            cases = cases_of(name, arguments.folder, FIRST_UNSEEN, arguments.rows)
            found = three_ways(client, [case.body for case in cases])
            moved, changed = np.ptp(found, axis=0).max(axis=1), np.ptp(found.argmax(axis=2), axis=0) > 0
            sizes = [f"{np.median(moved):.4f}", f"{moved.max():.4f}"]
            print_row(name, len(cases), sum(moved == 0), *sizes, sum(changed))


if __name__ == "__main__":
    main()
