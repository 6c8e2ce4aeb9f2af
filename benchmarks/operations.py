"""Single operations of a model's graph, as numpy arrays, and a way to run them through the engine.

Shapes are in numpy's order, outermost first. A quantised array holds bytes, and its last axis is a row's bytes.
"""

import ctypes
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants
from numpy.typing import NDArray

from slotwise.slots.llama.binding.kernels import Kernels
from slotwise.slots.llama.binding.native import quick

Array = NDArray[Any]
Type = GGMLQuantizationType

MATRIX_TYPES = [Type[name] for name in "Q8_0 Q4_K Q6_K Q5_K Q4_0 Q5_0 MXFP4 IQ4_XS F16 BF16".split()]  # noqa: SIM905
_PLAIN_TYPES = {np.dtype("f4"): Type.F32, np.dtype("f2"): Type.F16, np.dtype("i4"): Type.I32}
_SCALES_AT = {Type.Q4_K: (0, 2), Type.Q5_K: (0, 2), Type.Q6_K: (208,)}  # in a block; other types have one, at 0

_p, _n, _f = ctypes.c_void_p, ctypes.c_int64, ctypes.c_float


@dataclass
class Product:
    type: Type
    weights: Array  # [matrices, rows, bytes]
    inputs: Array  # [matrices or 1, tokens, width], or with experts [tokens, experts used or 1, width]
    experts: Array | None = None  # [tokens, experts used]
    rows: slice | None = None  # use only these of each matrix

    @property
    def used_weights(self) -> Array:
        return self.weights[:, self.rows or slice(None)]

    @property
    def output_shape(self) -> tuple[int, ...]:
        outer = self.inputs.shape[:2] if self.experts is None else self.experts.shape
        return (*outer, self.used_weights.shape[1])


@dataclass
class Attention:
    queries: Array  # [slices, tokens, heads, width]
    keys: Array  # [cells, KV heads, bytes]
    values: Array
    key_type: Type = Type.F16
    value_type: Type = Type.F16
    mask: Array | None = None  # [slices, 1, tokens, columns]
    cells: Array | None = None  # [slices, columns]: the cell of each column, or -1
    sinks: Array | None = None  # [heads]
    scale: float = 0.125
    soft_cap: float = 0.0

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*self.queries.shape[:3], width_of(self.values, self.value_type))


def width_of(rows: Array, kind: Type) -> int:
    block, size = GGML_QUANT_SIZES[kind]
    return int(rows.shape[-1] // size * block)


def encode(values: Array, kind: Type) -> Array:
    return quants.quantize(values.astype(np.float32), kind).view(np.uint8)


def random_weights(rng: np.random.Generator, kind: Type, shape: tuple[int, ...], scale: float = 0.01) -> Array:
    """Every quant is random, and each block's scale is at most `scale`, with either sign."""
    if kind in (Type.F16, Type.BF16):
        return encode(rng.uniform(-scale, scale, shape), kind)
    block, size = GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (*shape[:-1], shape[-1] // block, size), np.uint8)
    if kind == Type.MXFP4:
        blocks[..., 0] = 128 + int(np.log2(scale)) - blocks[..., 0] % 4
    else:
        for at in _SCALES_AT.get(kind, (0,)):
            blocks[..., at : at + 2] = rng.uniform(-scale, scale, (*blocks.shape[:-1], 1)).astype("f2").view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def ggml(name: str, *arguments: Any, result: Any = _p) -> Any:
    """Calls ggml_NAME. Python's integers pass as 64 bits, which suits pointers, sizes and enums alike."""
    values = [_f(value) if isinstance(value, float) else value for value in arguments]
    return quick(f"ggml_{name}", result)(*(_n(value) if isinstance(value, int) else value for value in values))


class _Parameters(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_size_t), ("memory", _p), ("allocates_nothing", ctypes.c_bool)]


class Graph:
    """Operations on the engine's CPU backend, with weights placed as a model's loader would place them."""

    def __init__(self, kernels: str, threads: int) -> None:
        self._kernels = Kernels.choose(kernels)
        self._kernels.select(packs_weights=True)
        self._contexts: list[int] = []
        self._buffers: list[int] = []
        self.context = self._new_context(4096)
        self._graph = ggml("new_graph", self.context)
        self._device = ggml("backend_dev_by_name", b"CPU")
        self._backend = ggml("backend_dev_init", self._device, None)
        ggml("backend_cpu_set_n_threads", self._backend, threads)
        self._results: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        ggml("backend_free", self._backend)
        for buffer in self._buffers:
            ggml("backend_buffer_free", buffer)
        for context in self._contexts:
            ggml("free", context)

    def _new_context(self, tensors: int) -> int:
        self._contexts.append(ggml("init", _Parameters(512 * tensors, None, True)))
        return self._contexts[-1]

    def tensor(self, values: Array, kind: Type | None = None, place: str = "CPU") -> int:
        """`place` is a buffer type: CPU, CPU_PANELS for our kernels, or AMX or CPU_REPACK for the engine's."""
        shape = (*values.shape[:-1], values.shape[-1] if kind is None else width_of(values, kind))
        context = self._new_context(2)
        kind = _PLAIN_TYPES[values.dtype] if kind is None else kind
        tensor: int = ggml("new_tensor_4d", context, int(kind), *(*shape[::-1], 1, 1, 1)[:4])
        self._buffers.append(ggml("backend_alloc_ctx_tensors_from_buft", context, self.buffer_types()[place]))
        values = np.ascontiguousarray(values)
        ggml("backend_tensor_set", tensor, values.ctypes.data, 0, values.nbytes)
        return tensor

    def buffer_types(self) -> dict[str, int]:
        registry = ggml("backend_dev_backend_reg", self._device)
        address = ggml("backend_reg_get_proc_address", registry, b"ggml_backend_dev_get_extra_bufts")
        extra = ctypes.CFUNCTYPE(ctypes.POINTER(_p), _p)(address)(self._device)
        types = [ggml("backend_cpu_buffer_type")]
        while extra[len(types) - 1]:
            types.append(extra[len(types) - 1])
        return {ggml("backend_buft_name", type, result=ctypes.c_char_p).decode(): type for type in types}

    def add(self, result: int) -> None:
        ggml("build_forward_expand", self._graph, result)
        self._results.append(result)

    def add_product(self, product: Product, place: str = "CPU_PANELS") -> None:
        weights = self.tensor(product.weights, product.type, place)
        if product.rows:
            matrices, rows, row_bytes = product.used_weights.shape
            sizes = (product.inputs.shape[-1], rows, matrices, row_bytes, product.weights[0].nbytes)
            weights = ggml("view_3d", self.context, weights, *sizes, product.rows.start * row_bytes)
        inputs = self.tensor(product.inputs)
        if product.experts is None:
            self.add(ggml("mul_mat", self.context, weights, inputs))
        else:
            self.add(ggml("mul_mat_id", self.context, weights, inputs, self.tensor(product.experts)))

    def add_attention(self, attention: Attention) -> None:
        def heads_outermost(values: Array, kind: Type | None = None) -> int:
            return int(ggml("permute", self.context, self.tensor(values, kind), 0, 2, 1, 3))

        tensors = [
            heads_outermost(attention.queries),
            heads_outermost(attention.keys, attention.key_type),
            heads_outermost(attention.values, attention.value_type),
            None if attention.mask is None else self.tensor(attention.mask),
        ]
        numbers = (attention.scale, 0.0, attention.soft_cap)
        if attention.cells is None:
            result = ggml("flash_attn_ext", self.context, *tensors, *numbers)
        else:
            result = ggml("flash_attn_ext_rows", self.context, *tensors, self.tensor(attention.cells), *numbers)
        if attention.sinks is not None:
            ggml("flash_attn_ext_add_sinks", result, self.tensor(attention.sinks))
        self.add(result)

    def compute(self) -> None:
        if buffer := ggml("backend_alloc_ctx_tensors", self.context, self._backend):
            self._buffers.append(buffer)
        self._kernels.select()
        ggml("backend_graph_compute", self._backend, self._graph)

    def result(self, shape: tuple[int, ...], index: int = 0) -> Array:
        values = np.empty(shape, np.float32)
        ggml("backend_tensor_get", self._results[index], values.ctypes.data, 0, values.nbytes)
        return values
