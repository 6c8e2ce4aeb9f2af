"""Two ways to run a kernel: the installed library inside the engine, and an instrumented build on its own."""

import hashlib
import platform
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.operations import Graph, Type, width_of
from slotwise.server.loading.machine import usable_cores

SOURCE = Path(__file__).parents[2] / "slots" / "kernels"
STRICT = ["-std=c++17", "-Wall", "-Wextra", "-Werror"]
INSTRUCTION_SETS = ["avx512-vnni", "avx-vnni", "avx2", "neon"]
ARM = platform.machine() in ("aarch64", "arm64")


class InEngine:
    def __init__(self, kernels):
        self.kernels = kernels

    def multiply(self, product, threads):
        with Graph(self.kernels, threads) as graph:
            graph.add_product(product)
            graph.compute()
            return graph.result(product.output_shape)

    def attend(self, attention, threads):
        with Graph(self.kernels, threads) as graph:
            graph.add_attention(attention)
            graph.compute()
            return graph.result(attention.output_shape)


def build_drivers(folder, native):
    """Each instruction set's command. Those in `native` run on the processor, and the rest through SIMDe or qemu."""
    sources = sorted(path for path in SOURCE.rglob("*") if path.suffix in (".h", ".cpp"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*sources, Path(__file__)])).hexdigest()[:12]

    def build(name):
        symbol, crosses = name.replace("-", "_"), name == "neon" and not ARM
        emulated = name not in native and name != "neon"
        program = folder / f"{symbol}-{'emulated' if emulated else 'native'}-{digest}"
        options = [*STRICT, "-O1", "-ffp-contract=off", "-DUNROLL=", f"-DKERNELS={symbol}", "-fsanitize=address"]
        if emulated:
            options += ["-DEMULATED_INTRINSICS", "-isystem", SOURCE / "testing" / "emulated", "-Wno-psabi"]
        files = [SOURCE / name for name in (f"isa/{symbol}.cpp", "testing/driver.cpp", "attention/plan.cpp")]
        if not program.exists():
            compiler = "aarch64-linux-gnu-g++" if crosses else "c++"
            subprocess.run([compiler, *options, *files, SOURCE / "matmul/plan.cpp", "-o", program], check=True)
        return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program] if crosses else [program]

    with ThreadPoolExecutor(usable_cores()) as pool:
        return dict(zip(INSTRUCTION_SETS, pool.map(build, INSTRUCTION_SETS), strict=True))


class Driver:
    """Talks to slots/kernels/testing/driver.cpp."""

    def __init__(self, command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        environment = {"ASAN_OPTIONS": "detect_leaks=0", "PATH": "/usr/bin:/usr/local/bin"}  # qemu cannot trace leaks
        self.process = subprocess.Popen(command, env=environment, **pipes)

    def close(self):
        self.process.communicate()

    def _exchange(self, parts, *sizes):
        self.process.stdin.write(b"".join(parts))
        self.process.stdin.flush()
        replies = [self.process.stdout.read(size) for size in sizes]
        assert list(map(len, replies)) == list(sizes), "the driver died"
        return replies

    def multiply(self, product, threads):
        output = np.full(product.output_shape, np.nan, np.float32)
        parts = [
            _numbers(0, threads),
            _tensor(product.weights, product.type),
            _numbers(product.rows.start if product.rows else 0, product.used_weights.shape[1]),
            _tensor(product.inputs, Type.F32),
            _tensor(product.experts, Type.I32),
            _tensor(output, Type.F32),
        ]
        values, read_back = self._exchange(parts, output.nbytes, product.weights.nbytes)
        assert read_back == product.weights.tobytes(), "packing changed the weights"
        return np.frombuffer(values, np.float32).reshape(output.shape)

    def attend(self, attention, threads):
        """None if the kernel leaves the operation to the engine."""
        output = np.full(attention.output_shape, np.nan, np.float32)
        parts = [
            _numbers(1, threads),
            _tensor(attention.queries, Type.F32, heads_outermost=True),
            _tensor(attention.keys, attention.key_type, heads_outermost=True),
            _tensor(attention.values, attention.value_type, heads_outermost=True),
            _tensor(attention.mask, Type.F16),
            _tensor(attention.sinks, Type.F32),
            _tensor(attention.cells, Type.I32),
            _tensor(output, Type.F32),
            struct.pack("2f", attention.scale, attention.soft_cap),
        ]
        values, taken = self._exchange(parts, output.nbytes, 1)
        return np.frombuffer(values, np.float32).reshape(output.shape) if taken == b"y" else None


def _numbers(*numbers):
    return struct.pack(f"{len(numbers)}q", *numbers)


def _tensor(values, kind, heads_outermost=False):
    if values is None:
        return _numbers(*[0] * 10)
    shape = (*values.shape[::-1], 1, 1, 1)[:4]
    strides = [values.itemsize * int(np.prod(shape[:axis])) for axis in range(4)]
    sizes = [width_of(values, kind) if values.dtype == np.uint8 else shape[0], *shape[1:]]
    order = (0, 2, 1, 3) if heads_outermost else range(4)
    return _numbers(kind, *(sizes[i] for i in order), *(strides[i] for i in order), values.nbytes) + values.tobytes()
