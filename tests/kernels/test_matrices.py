"""The matrix kernels against float64."""

from dataclasses import replace

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, quants

from benchmarks.operations import MATRIX_TYPES, Product, random_weights

every_type = pytest.mark.parametrize("kind", MATRIX_TYPES, ids=lambda kind: kind.name)


def block_of(kind):
    return max(32, GGML_QUANT_SIZES[kind][0])


def exact_inputs(rng, kind, shape, scale=1.0):
    """Rounding to 8 bits loses nothing of these, so only the kernel's own arithmetic shows."""
    blocks = rng.integers(-127, 128, (*shape[:-1], shape[-1] // block_of(kind), block_of(kind)))
    blocks[..., rng.integers(32)] = rng.choice([-127, 127], blocks.shape[:-1])
    return (blocks * scale * rng.uniform(0.001, 0.01, (*blocks.shape[:-1], 1))).reshape(shape).astype(np.float32)


def reference(product, transform=lambda x: x):
    weights = transform(quants.dequantize(product.used_weights, product.type).astype(np.float64))
    inputs = transform(product.inputs.astype(np.float64))
    if product.experts is None:
        return inputs @ weights.repeat(len(inputs) // len(weights), axis=0).transpose(0, 2, 1)
    return (weights[product.experts] @ inputs[..., None])[..., 0] * (product.experts >= 0)[..., None]


def check(multiplier, product, threads):
    error = np.abs(multiplier.multiply(product, threads) - reference(product))
    assert (error <= 3e-5 * reference(product, np.abs)).all()


def width_for(rng, kind, most=800):
    return block_of(kind) * int(rng.integers(1, most // block_of(kind) + 1))


@every_type
def test_odd_shapes_on_one_to_seven_threads(multiplier, kind):
    rng = np.random.default_rng(kind)
    for index, tokens in enumerate([*range(1, 14), 17, 23, 47, 135]):
        rows, width = int(rng.integers(1, 100)), width_for(rng, kind, 800 if tokens < 100 else 256)
        product = Product(
            kind, random_weights(rng, kind, (1, rows, width)), exact_inputs(rng, kind, (1, tokens, width))
        )
        check(multiplier, product, 1 + index % 7)


@every_type
@pytest.mark.parametrize(("rows", "width", "tokens"), [(33, 2560, 43), (1100, 256, 43)])
def test_matrices_too_large_for_one_pass(multiplier, kind, rows, width, tokens):
    rng = np.random.default_rng(kind)
    check(
        multiplier,
        Product(kind, random_weights(rng, kind, (1, rows, width)), exact_inputs(rng, kind, (1, tokens, width))),
        1,
    )


@every_type
def test_extreme_scales(multiplier, kind):
    rng = np.random.default_rng(kind)
    for weight_scale, input_scale in [(6e4, 1e20), (6e4, 1e-20), (2e-7, 1e-20), (2e-7, 1e25), (1.0, 0.0)]:
        for tokens in (1, 9):
            weights = random_weights(rng, kind, (1, 35, 512), weight_scale)
            check(multiplier, Product(kind, weights, exact_inputs(rng, kind, (1, tokens, 512), input_scale)), 2)


@pytest.mark.parametrize("kind", MATRIX_TYPES[:-2], ids=lambda kind: kind.name)
@pytest.mark.parametrize("byte", [0x00, 0x7F, 0x80, 0xFF])
def test_the_largest_sums_do_not_overflow(multiplier, kind, byte):
    weights = random_weights(np.random.default_rng(0), kind, (1, 64, 256))
    size = GGML_QUANT_SIZES[kind][1]
    blocks = weights.reshape(-1, size)
    scales = {"Q4_K": slice(0, 4), "Q5_K": slice(0, 4), "Q6_K": slice(208, 210), "MXFP4": slice(0, 1)}
    kept = scales.get(kind.name, slice(0, 2))
    uniform = np.full_like(blocks, byte)
    uniform[:, kept] = blocks[:, kept]
    for tokens in (1, 2, 9):
        inputs = np.ones((1, tokens, 256), np.float32) * np.float32([(-1) ** token for token in range(tokens)])[:, None]
        product = Product(kind, uniform.reshape(weights.shape), inputs)
        assert multiplier.multiply(product, 1) == pytest.approx(reference(product), rel=1e-4, abs=0.05)


@every_type
def test_ordinary_inputs_lose_no_more_than_rounding_to_8_bits(multiplier, kind):
    rng = np.random.default_rng(kind)
    product = Product(kind, random_weights(rng, kind, (1, 64, 512)), rng.normal(size=(1, 12, 512)).astype(np.float32))
    expected = reference(product)
    assert np.linalg.norm(multiplier.multiply(product, 3) - expected) < 0.008 * np.linalg.norm(expected)


@every_type
def test_a_tokens_result_is_the_same_in_any_batch(multiplier, kind):
    rng = np.random.default_rng(kind)
    product = Product(kind, random_weights(rng, kind, (1, 45, 768)), rng.normal(size=(1, 40, 768)).astype(np.float32))
    product.inputs[0, 39] = np.nan
    whole = multiplier.multiply(product, 2)
    for threads, tokens in enumerate((1, 2, 3, 4, 5, 8, 21), 1):
        part = multiplier.multiply(replace(product, inputs=product.inputs[:, 7 : 7 + tokens]), threads)
        assert np.array_equal(part, whole[:, 7 : 7 + tokens])


@every_type
def test_experts(multiplier, kind):
    rng = np.random.default_rng(kind)
    for threads, (tokens, rows, shared_input) in enumerate([(1, 32, True), (3, 37, False), (40, 70, True)], 2):
        width = width_for(rng, kind, 256)
        experts = np.array([rng.permutation(5)[:3] for _ in range(tokens)], np.int32)
        experts[0, 1] = -1  # the engine's mark for an expert that another device computes
        inputs = exact_inputs(rng, kind, (tokens, 1 if shared_input else 3, width))
        check(multiplier, Product(kind, random_weights(rng, kind, (5, rows, width)), inputs, experts), threads)


@every_type
def test_views_and_stacks_of_matrices(multiplier, kind):
    rng = np.random.default_rng(kind)
    for matrices, batches, rows in [(1, 1, slice(13, 60)), (1, 2, slice(32, 64)), (3, 3, None), (2, 4, slice(5, 6))]:
        weights, inputs = random_weights(rng, kind, (matrices, 71, 256)), exact_inputs(rng, kind, (batches, 6, 256))
        check(multiplier, Product(kind, weights, inputs, rows=rows), 3)
