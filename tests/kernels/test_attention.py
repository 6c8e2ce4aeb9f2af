"""The attention kernel against float64."""

from dataclasses import replace

import numpy as np
import pytest
from gguf import quants

from benchmarks.operations import Attention, Type, encode
from tests.kernels.runners import Driver


def reference(attention):
    group = attention.queries.shape[2] // attention.keys.shape[1]
    keys = quants.dequantize(attention.keys, attention.key_type).astype(np.float64).repeat(group, axis=1)
    values = quants.dequantize(attention.values, attention.value_type).astype(np.float64).repeat(group, axis=1)
    outputs = []
    for index, queries in enumerate(attention.queries):
        cells = slice(None) if attention.cells is None else attention.cells[index]
        scores = queries.transpose(1, 0, 2) @ keys[cells].transpose(1, 2, 0) * attention.scale
        if attention.soft_cap:
            scores = attention.soft_cap * np.tanh(scores / attention.soft_cap)
        if attention.mask is not None:
            scores = scores + attention.mask[index]
        peak = np.maximum(scores.max(axis=-1, keepdims=True), -1e30)
        weights = np.exp(scores - peak)
        total = weights.sum(axis=-1, keepdims=True)
        if attention.sinks is not None:
            total += np.exp(np.minimum(attention.sinks[:, None, None] - peak, 700))
        outputs.append((weights / np.maximum(total, 1e-300) @ values[cells].transpose(1, 0, 2)).transpose(1, 0, 2))
    return np.array(outputs)


def mask_of(visible):
    return np.where(visible, 0, -np.inf).astype(np.float16).reshape(-1, 1, *visible.shape[-2:])


def case(rng, tokens, pool, heads=(2, 3), widths=(64, 64), types=(Type.F16, Type.F16), slices=1, **more):
    """`heads` are the KV heads, and the query heads of each."""
    queries = rng.normal(size=(slices, tokens, heads[0] * heads[1], widths[0])).astype(np.float32)
    keys, values = (encode(rng.normal(size=(pool, heads[0], w)), kind) for w, kind in zip(widths, types, strict=True))
    return Attention(queries, keys, values, *types, **more)


def causal(tokens, cells, window=10**9):
    distance = np.arange(cells - tokens, cells)[:, None] - np.arange(cells)
    return (distance >= 0) & (distance < window)


def check(attender, attention, threads, tolerance=2e-5):
    assert np.abs(attender.attend(attention, threads) - reference(attention)).max() < tolerance


@pytest.mark.parametrize("widths", [(64, 64), (96, 96), (128, 128), (256, 256), (192, 128), (32, 32)])
@pytest.mark.parametrize("types", [(Type.F16, Type.F16), (Type.Q8_0, Type.Q8_0), (Type.Q8_0, Type.F16)], ids=str)
def test_head_sizes_and_cache_types(attender, widths, types):
    rng = np.random.default_rng(widths)
    for threads, (tokens, heads) in enumerate([(1, (3, 1)), (2, (1, 1)), (1, (2, 3)), (1, (1, 4)), (7, (2, 2))], 1):
        cells = int(rng.integers(tokens, 150))
        check(attender, case(rng, tokens, cells, heads, widths, types, mask=mask_of(causal(tokens, cells))), threads)


@pytest.mark.parametrize("seed", range(14))
def test_windows_sinks_and_soft_caps_with_odd_shapes(attender, seed):
    rng = np.random.default_rng(seed)
    tokens, heads = int(rng.choice([1, 3, 17, 70])), (int(rng.integers(1, 3)), int(rng.choice([1, 2, 5, 8])))
    cells = tokens + int(rng.integers(0, 300))
    attention = case(rng, tokens, cells, heads, mask=mask_of(causal(tokens, cells, rng.choice([1, 40, 1000]))))
    attention.sinks = rng.normal(0, 3, heads[0] * heads[1]).astype(np.float32) if seed % 2 else None
    attention.soft_cap = [0.0, 2.0, 50.0][seed % 3]
    check(attender, attention, 1 + seed % 7, 5e-5)


@pytest.mark.parametrize("threads", range(1, 8))
def test_one_long_sequence_is_split_over_the_threads(attender, threads):
    rng = np.random.default_rng(threads)
    check(attender, case(rng, 1, 1500, (1, 3), mask=mask_of(causal(1, 1500)), sinks=np.float32([0, 4, 9])), threads)


@pytest.mark.parametrize(("streams", "tokens", "threads"), [(2, 1, 1), (8, 1, 3), (5, 3, 7), (70, 1, 2)])
@pytest.mark.parametrize("listed", [True, False])
def test_streams_behind_shared_prefixes(attender, streams, tokens, threads, listed):
    """The engine describes streams by a list of cells for each, or by one mask over the pool."""
    rng = np.random.default_rng(streams)
    owners = rng.integers(0, streams, 256)
    visible = owners == np.arange(streams)[:, None]
    visible[: streams - 1, :70] = visible[::2, 70:90] = True
    if listed:
        cells = np.full((streams, 256), -1, np.int32)
        for stream, row in enumerate(visible):
            cells[stream, : row.sum()] = rng.permutation(np.flatnonzero(row))
        mask = mask_of((cells >= 0)[:, None] & (rng.random((streams, tokens, 256)) < 0.98))
        check(attender, case(rng, tokens, 256, slices=streams, mask=mask, cells=cells), threads)
    else:
        check(attender, case(rng, streams * tokens, 256, mask=mask_of(visible.repeat(tokens, axis=0))), threads)


@pytest.mark.parametrize("share", [0.0, 0.01, 0.5])
@pytest.mark.parametrize("sinks", [None, np.zeros(6, np.float32)])
def test_fully_masked_rows_give_zeros(attender, share, sinks):
    rng = np.random.default_rng(0)
    visible = rng.random((9, 400)) < share
    visible[[0, 4]] = False
    attention = case(rng, 9, 400, mask=mask_of(visible), sinks=sinks)
    check(attender, attention, 4)
    assert not attender.attend(attention, 1)[0, [0, 4]].any()


def test_attention_without_a_mask(attender):
    check(attender, case(np.random.default_rng(0), 67, 67, (2, 1)), 2)


@pytest.mark.parametrize("scale", [1e-12, 30.0])
@pytest.mark.parametrize("tokens", [1, 6])
def test_extreme_scores(attender, scale, tokens):
    rng = np.random.default_rng(tokens)
    check(attender, case(rng, tokens, 333, mask=mask_of(causal(tokens, 333)), scale=scale), 3, 1e-3)


@pytest.mark.parametrize("tokens", [2, 12])
def test_another_requests_infinite_cells_spoil_nothing(attender, tokens):
    rng = np.random.default_rng(0)
    visible = np.arange(100) % 2 == np.arange(tokens)[:, None] % 2
    visible[:, :10] = True
    clean = case(rng, tokens, 100, (1, 1), mask=mask_of(visible))
    spoiled = replace(clean, keys=clean.keys.copy(), values=clean.values.copy())
    spoiled.keys.view(np.float16)[11::2], spoiled.values.view(np.float16)[11::2] = np.nan, np.inf
    assert np.abs(attender.attend(spoiled, 2) - reference(clean))[0, ::2].max() < 2e-5


@pytest.mark.parametrize("tokens", [1, 70])
def test_a_mask_with_biases_is_left_to_the_engine(attender, tokens):
    rng = np.random.default_rng(0)
    attention = case(rng, tokens, 640, mask=mask_of(causal(tokens, 640)))
    attention.mask[0, 0, -1, 5] = 6
    if isinstance(attender, Driver):
        assert attender.attend(attention, 3) is None
    else:
        check(attender, attention, 3, 1e-2)
