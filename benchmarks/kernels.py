"""Times each kernel, and prints its share of this machine's measured limit, beside the engine's kernel.

The limit is memory bandwidth or the rate of multiply-adds, whichever takes longer for that operation.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.operations import MATRIX_TYPES, Attention, Graph, Product, Type, encode, random_weights
from slotwise.server.loading.machine import usable_cores
from slotwise.slots.llama.binding.kernels import ENGINE, Kernels

_LIMITS_SOURCE = Path(__file__).parent.parent / "slots" / "kernels" / "testing" / "limits.cpp"
_COMPILER_FLAGS = {"avx512-vnni": "-mavx512vnni -mfma", "avx-vnni": "-mavxvnni -mfma", "avx2": "-mavx2 -mfma"}
_REPACKED_BY_THE_ENGINE = (Type.Q4_0, Type.Q4_K, Type.MXFP4)  # on x86
_TAKEN_BY_AMX = (Type.Q8_0, Type.Q4_0, Type.Q4_K, Type.Q5_K, Type.Q6_K, Type.IQ4_XS, Type.F16)
_UNCACHED_BYTES = 300 << 20  # an operation is repeated over so much data, so that it comes from memory
_MOST_PRODUCTS = 1e10
_SECONDS = 0.3


@dataclass(frozen=True)
class Limits:
    bytes: float  # each in a second
    float_products: float
    byte_products: float


@dataclass(frozen=True)
class Case:
    title: str
    add: Callable[[Graph, bool], None]  # to a graph, for our kernels or not
    bytes: int
    products: float
    integer: bool = False


def measure_limits(kernels: str, threads: int) -> Limits:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-pthread", *_COMPILER_FLAGS.get(kernels, "").split()]
        subprocess.run(["c++", *flags, _LIMITS_SOURCE, "-o", f"{folder}/limits"], check=True)
        return Limits(*map(float, subprocess.check_output([f"{folder}/limits", str(threads)]).split()))


def product_case(kind: Type, tokens: int, rows: int, width: int) -> Case:
    rng = np.random.default_rng(0)
    product = Product(kind, random_weights(rng, kind, (1, rows, width)), rng.random((1, tokens, width), np.float32))

    def add(graph: Graph, ours: bool) -> None:
        engines = "CPU_REPACK" if kind in _REPACKED_BY_THE_ENGINE else "CPU"
        if kind in _TAKEN_BY_AMX and "AMX" in graph.buffer_types():
            engines = "AMX"
        graph.add_product(product, "CPU_PANELS" if ours else engines)

    integer = kind not in (Type.F16, Type.BF16)
    return Case(f"{kind.name}, {tokens} tokens", add, product.weights.nbytes, tokens * rows * width, integer)


def attention_case(title: str, streams: int, tokens: int, heads: int, group: int, width: int, kind: Type) -> Case:
    """All the streams see the same 2,048 cells."""
    rng, cells = np.random.default_rng(0), 2048
    cache = encode(rng.normal(size=(cells, heads, width)), kind)
    queries = rng.normal(size=(streams, tokens, heads * group, width)).astype(np.float32)
    mask = np.zeros((streams, 1, tokens, cells), np.float16)
    lists = np.tile(np.arange(cells, dtype=np.int32), (streams, 1)) if streams > 1 else None
    attention = Attention(queries, cache, cache, kind, kind, mask, lists)
    title = f"Attention, {title}, {heads} x {group} heads of {width}, {kind.name}"
    return Case(title, lambda graph, _: graph.add_attention(attention), 2 * cache.nbytes, 2 * cells * queries.size)


def seconds_for(case: Case, kernels: str, threads: int) -> float:
    copies = int(np.clip(min(_UNCACHED_BYTES / case.bytes, _MOST_PRODUCTS / case.products), 1, 150))
    with Graph(kernels, threads) as graph:
        for _ in range(copies):
            case.add(graph, kernels != ENGINE)
        times: list[float] = []
        while len(times) < 3 or sum(times) < _SECONDS:
            started = time.perf_counter()
            graph.compute()
            times.append(time.perf_counter() - started)
    return min(times) / copies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", default="auto")
    parser.add_argument("--threads", type=int, default=usable_cores())
    names = [*(kind.name for kind in MATRIX_TYPES), "attention"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 8, 512])
    parser.add_argument("--shape", nargs=2, type=int, default=[4096, 2048], metavar=("ROWS", "WIDTH"))
    parser.add_argument("--no-engine", action="store_true", help="do not time the engine's kernels")
    arguments = parser.parse_args()
    kernels = Kernels.choose(arguments.kernels)
    limits = measure_limits(kernels.name, arguments.threads)
    print(f"{kernels.name}, {arguments.threads} threads: {limits.bytes / 1e9:.1f} GB/s, ", end="")
    print(f"{limits.float_products / 1e9:.0f} G float and {limits.byte_products / 1e9:.0f} G 8-bit multiply-adds/s\n")

    kinds = [kind for kind in MATRIX_TYPES if kind.name in arguments.only and kernels.has_matrices]
    cases = [partial(product_case, kind, tokens, *arguments.shape) for kind in kinds for tokens in arguments.tokens]
    if "attention" in arguments.only:
        uses = [("one stream", 1, 1), ("eight streams", 8, 1), ("a prompt", 1, 256)]
        shapes = [(3, 3, 64, Type.F16), (32, 1, 64, Type.F16), (8, 4, 128, Type.F16), (8, 4, 128, Type.Q8_0)]
        cases += [partial(attention_case, *use, *shape) for shape in shapes for use in uses]
    print("| Kernel | Microseconds | Share of the limit | Limit | Over the engine |\n|---|--:|--:|---|--:|")
    for make in cases:
        case = make()
        seconds = seconds_for(case, kernels.name, arguments.threads)
        rate = limits.byte_products if case.integer else limits.float_products
        least, limit = max((case.bytes / limits.bytes, "memory"), (case.products / rate, "multiply-adds"))
        gain = "" if arguments.no_engine else f"{seconds_for(case, ENGINE, arguments.threads) / seconds:.2f}x"
        print(f"| {case.title} | {seconds * 1e6:.0f} | {least / seconds:.0%} | {limit} | {gain} |", flush=True)


if __name__ == "__main__":
    main()
