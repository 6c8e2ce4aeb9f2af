"""The library's own declarations of the engine, and what it does with uses of a weight that it has no kernel for."""

import subprocess
import tomllib

import numpy as np
import pytest
from gguf import quants

from benchmarks.operations import Graph, Type, ggml, random_weights
from slotwise.slots.llama.binding.kernels import Kernels
from tests.kernels.runners import SOURCE, STRICT

REAL_HEADERS = ["ggml-backend-impl.h", "ggml-impl.h", "ggml-cpu/traits.h", "llama-ext.h", "mtmd.h"]
FIELDS = {
    "ggml_tensor": "type buffer ne nb op op_params src view_src view_offs data name extra",
    "ggml_compute_params": "ith nth wsize wdata threadpool",
    "ggml_init_params": "mem_size mem_buffer no_alloc",
    "ggml_type_traits": "type_size to_float",
    "ggml_backend_buffer_type": "iface.alloc_buffer iface.get_alignment iface.get_alloc_size device context",
    "ggml_backend_buffer_i": "free_buffer get_base init_tensor set_tensor get_tensor clear",
    "ggml_backend_buffer": "iface buft context size usage",
    "llama_memory_breakdown_data": "model context compute",
    "mtmd_context_params": "",
    "mtmd_memory_usage": "backend_mem_usage image_max_tokens",
}
CONSTANTS = "GGML_TYPE_Q8_0 GGML_OP_FLASH_ATTN_EXT GGML_LOG_LEVEL_WARN GGML_BACKEND_BUFFER_USAGE_WEIGHTS"
PLACE = "CPU_PANELS" if Kernels.choose("auto").has_matrices else "CPU"


def test_the_declared_layouts_are_the_engines(engine_source, tmp_path):
    facts = [*CONSTANTS.split(), *(f"sizeof({name})" for name in FIELDS)]
    facts += [f"offsetof({name}, {field})" for name, fields in FIELDS.items() for field in fields.split()]
    body = "".join(f'printf("{fact} %d\\n", int({fact}));' for fact in facts)
    folders = [engine_source / name for name in ("ggml/include", "ggml/src", "include", "src", "tools/mtmd")]

    def measure(headers):
        includes = "".join(f'#include "{header}"\n' for header in [*headers, "cstdio"])
        command = [
            "c++",
            "-std=c++17",
            "-w",
            "-O1",
            *(f"-I{folder}" for folder in folders),
            "-xc++",
            "-",
            "-o",
            tmp_path / "a",
        ]
        subprocess.run(command, input=f"{includes}int main() {{ {body} }}", text=True, check=True)
        return subprocess.check_output([tmp_path / "a"], text=True).splitlines()

    assert measure([SOURCE / "engine" / "abi.h"]) == measure(REAL_HEADERS)


def test_every_source_is_built_and_has_no_warnings():
    project = tomllib.loads((SOURCE.parents[1] / "pyproject.toml").read_text())
    [library] = project["tool"]["setuptools"]["ext-modules"]
    sources = sorted(path for path in SOURCE.rglob("*.cpp") if path.parent.name != "testing")
    assert [SOURCE.parents[1] / name for name in library["sources"]] == sources
    result = subprocess.run(["c++", *STRICT, "-fsyntax-only", *sources], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.Q6_K, Type.F16])
def test_rows_are_looked_up_in_packed_weights(kind):
    weights, indices = random_weights(np.random.default_rng(0), kind, (70, 256)), np.int32([69, 0, 33, 33, 5])
    with Graph("auto", 3) as graph:
        graph.add(ggml("get_rows", graph.context, graph.tensor(weights, kind, PLACE), graph.tensor(indices)))
        graph.compute()
        assert graph.result((5, 256)) == pytest.approx(quants.dequantize(weights, kind)[indices], rel=1e-6)


def test_other_uses_of_a_packed_weight_get_the_files_layout():
    rng = np.random.default_rng(0)
    weights, inputs = rng.normal(size=(40, 64)).astype(np.float16), rng.normal(size=(3, 64)).astype(np.float32)
    with Graph("auto", 2) as graph:
        packed = graph.tensor(weights.view(np.uint8), Type.F16, PLACE)
        graph.add(ggml("mul_mat", graph.context, packed, graph.tensor(inputs)))
        graph.add(ggml("cast", graph.context, packed, int(Type.F32)))
        reshaped = ggml("reshape_2d", graph.context, packed, 32, 80)
        graph.add(ggml("mul_mat", graph.context, reshaped, graph.tensor(inputs[:, :32])))
        for _ in range(2):
            graph.compute()
            assert graph.result((3, 40), 0) == pytest.approx(inputs @ weights.T, abs=0.02)
            assert np.array_equal(graph.result((40, 64), 1), weights)
            assert graph.result((3, 80), 2) == pytest.approx(inputs[:, :32] @ weights.reshape(80, 32).T, abs=0.02)
        part = np.empty(100, np.float16)
        ggml("backend_tensor_get", packed, part.ctypes.data, 2 * 70, part.nbytes)
        assert np.array_equal(part, weights.ravel()[70:170])
