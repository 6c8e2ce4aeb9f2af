"""Compare the importer's GGUF with the one that llama.cpp's own converter makes, and with transformers itself.

    python -m benchmarks.check_importer --converter llama.cpp/convert_hf_to_gguf.py \\
        --python torch-venv/bin/python FOLDER...

Both need torch, so they may run under another Python. Where the two disagree, transformers is right.
benchmarks.importer.checkpoints writes a tiny checkpoint of each family.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
from numpy.typing import NDArray

from slotwise.server.models.gguf_metadata import read_metadata
from slotwise.server.models.locate import ModelSource, locate

TEXTS = [
    "The capital of France is",
    " leading space, two  spaces,\ttab and\n\nnewlines \n",
    "I'm sure they've paid $1234567.89 by 2031-04-05, haven't they?",
    "def add(a, b):\n        return a + b  # sum\r\n",
    "naïve café, Привет, 你好世界, こんにちは 🦙🚀",
    "<|im_start|>user\nHi<|im_end|>\n<s>[INST] there</s><|eot_id|>",
]
_MARKED = "<|user|>\nHi<|end|>\n<start_of_turn>user\nHi<end_of_turn>\n"
_ALL_TEXTS = [*TEXTS, _MARKED]
TOLERANCE = 0.01  # of the output's length. The engine looks GELU up in a table of 16-bit numbers


class _Reader(gguf.GGUFReader):
    """The library slices a numpy memmap twice for each token, which takes minutes for a large vocabulary."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> NDArray[Any]:
        return np.frombuffer(self.data, dtype, int(count), int(offset))


def compare(ours: Path, theirs: Path) -> bool:
    """Print one line for each aspect, and say whether the two files are the same model."""
    our_file, their_file = _Reader(ours), _Reader(theirs)
    our_keys, their_keys = _metadata(our_file), _metadata(their_file)
    keys = [key for key in sorted(their_keys) if our_keys.get(key) != their_keys[key]]
    print(f"  converter: {len(keys)} of {len(their_keys)} keys differ")
    for key in keys:
        print(f"    {key}: ours {our_keys.get(key)!r:.40}, theirs {their_keys[key]!r:.40}")

    our_tensors, their_tensors = ({t.name: t for t in file.tensors} for file in (our_file, their_file))
    names = our_tensors | their_tensors
    tensors = [name for name in names if not _same_tensor(our_tensors.get(name), their_tensors.get(name))]
    print(f"  converter: {len(tensors)} of {len(names)} tensors differ", *tensors[:5])
    if their_keys["general.architecture"] == "clip":
        return not (keys or tensors)

    # Keys can say one thing in several ways, so the token ids and the outputs judge them.
    ids = token_ids(ours, _ALL_TEXTS)
    texts = _different_texts("converter", ids, token_ids(theirs, _ALL_TEXTS))
    gap = relative_gap(outputs(ours, ids), outputs(theirs, ids, pooled_as=ours))
    print(f"  converter: outputs at most {gap:.1e} apart")
    return not (tensors or texts or gap)


def compare_with_transformers(ours: Path, theirs: Path | None, reference: dict[str, Any]) -> bool:
    """Tokens may differ only where the converter's are ours: there the engine's tokenizer is the cause."""
    ids = token_ids(ours, _ALL_TEXTS)
    texts = _different_texts("transformers", ids, reference["ids"])
    if texts and theirs:
        texts &= {text for text, a, b in zip(_ALL_TEXTS, ids, token_ids(theirs, _ALL_TEXTS), strict=True) if a != b}
    gap = relative_gap(outputs(ours, reference["ids"]), reference["outputs"])
    print(f"  transformers: outputs at f32 at most {gap:.1e} apart")
    return not texts and gap <= TOLERANCE


def _different_texts(judge: str, ours: list[list[int]], theirs: list[list[int]]) -> set[str]:
    texts = {text for text, a, b in zip(_ALL_TEXTS, ours, theirs, strict=True) if a != b}
    print(f"  {judge}: {len(texts)} of {len(_ALL_TEXTS)} texts differ in token ids", *map(repr, texts))
    return texts


def relative_gap(ours: NDArray[np.float64], theirs: NDArray[np.float64] | Sequence[Sequence[float]]) -> float:
    return float((np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)).max())


def summary(path: Path) -> dict[str, Any]:
    """A few digests that stand for a GGUF, for tests that run without the converter."""
    file = _Reader(path)
    tensors = hashlib.sha256()
    for tensor in sorted(file.tensors, key=lambda tensor: tensor.name):
        if tensor.name != "rope_freqs.weight":
            tensors.update(f"{tensor.name} {tensor.tensor_type.name} {tensor.shape.tolist()}".encode())
            tensors.update(tensor.data.tobytes())
    return {
        "metadata": {key: _abridged(value) for key, value in _metadata(file).items()},
        "tensors": tensors.hexdigest()[:16],
        "rope_freqs": [float(x) for t in file.tensors if t.name == "rope_freqs.weight" for x in t.data],
        "token_ids": [" ".join(map(str, ids)) for ids in token_ids(path)],
    }


def token_ids(path: Path, texts: list[str] = TEXTS) -> list[list[int]]:
    model = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    ids = [model.tokenize(text.encode(), special=True) for text in texts]
    model.close()
    return ids


def first_token_probabilities(path: Path, prompts: list[list[int]]) -> NDArray[np.float64]:
    model = _load(path)
    rows = []
    for prompt in prompts:
        model.reset()  # type: ignore[no-untyped-call]
        model.eval(prompt)
        logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))
        weights = np.exp(logits.astype(np.float64) - logits.max())
        rows.append(weights / weights.sum())
    model.close()
    return np.array(rows)


def outputs(path: Path, prompts: list[list[int]], pooled_as: Path | None = None) -> NDArray[np.float64]:
    """For each prompt: the next token's probabilities, the embedding, or the reranker's scores."""
    keys = read_metadata(pooled_as or path).values  # the converter names no pooling for an encoder that reranks
    architecture = keys["general.architecture"]
    pooling = keys.get(f"{architecture}.pooling_type") or (architecture == "bert" and llama_cpp.LLAMA_POOLING_TYPE_MEAN)
    if not pooling:
        return first_token_probabilities(path, prompts)
    model = _load(path, embedding=True, pooling_type=pooling)
    ranks = pooling == llama_cpp.LLAMA_POOLING_TYPE_RANK
    size = llama_cpp.llama_model_n_cls_out(model.model) if ranks else model.n_embd()
    rows = []
    for prompt in prompts:
        model._ctx.kv_cache_clear()
        model._batch.reset()
        model._batch.add_sequence(prompt, 0, True)
        model._ctx.decode(model._batch)
        rows.append(llama_cpp.llama_get_embeddings_seq(model.ctx, 0)[:size])
    model.close()
    return np.array(rows)


def _load(path: Path, **options: Any) -> llama_cpp.Llama:
    exact = {"type_k": llama_cpp.GGML_TYPE_F32, "type_v": llama_cpp.GGML_TYPE_F32}
    return llama_cpp.Llama(str(path), n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False, **exact | options)


def _metadata(file: gguf.GGUFReader) -> dict[str, Any]:
    """Every key that changes how the model runs: names and model-card fields do not."""
    general = ("general.architecture", "general.file_type", "general.quantization_version")
    return {
        key: field.contents()
        for key, field in file.fields.items()
        if key in general or not key.startswith(("general.", "GGUF."))
    }


def _abridged(value: Any) -> Any:
    text = json.dumps(value)
    return value if len(text) <= 40 else hashlib.sha256(text.encode()).hexdigest()[:16]


def _same_tensor(ours: gguf.ReaderTensor | None, theirs: gguf.ReaderTensor | None) -> bool:
    if ours is None or theirs is None or ours.tensor_type != theirs.tensor_type:
        return False
    if ours.name == "rope_freqs.weight":  # computed, not copied, and by us in double precision
        return np.allclose(ours.data, theirs.data, rtol=1e-5)
    return np.array_equal(ours.data, theirs.data)


def _convert(command: list[Any], target: Path) -> Path | None:
    run = subprocess.run([*command, "--outfile", target], capture_output=True, text=True)
    if run.returncode:
        print("  the converter failed:", run.stderr.strip().rpartition("\n")[2])
    return None if run.returncode else target


def _check(folder: Path, options: argparse.Namespace, scratch: Path) -> bool:
    command = [options.python, options.converter, folder, "--outtype", options.weight_type]
    ours = locate(ModelSource(str(folder), weight_type=options.weight_type))
    theirs = _convert(command, scratch / "reference.gguf")
    same = bool(theirs and compare(ours.path, theirs))
    if theirs and options.record:
        options.record.write_text(json.dumps(summary(theirs), indent=1) + "\n")
    if ours.projector:
        print("  its projector")
        projector = _convert([*command, "--mmproj"], scratch / "mmproj.gguf")
        return bool(projector and compare(ours.projector, projector)) and same

    asked = [options.python, "-m", "benchmarks.importer.reference", folder, *_ALL_TEXTS]
    run = subprocess.run(asked, capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"transformers failed:\n{run.stderr[-2000:]}")
    exact = locate(ModelSource(str(folder), weight_type="f32")).path
    return compare_with_transformers(exact, theirs, json.loads(run.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="safetensors checkpoints")
    parser.add_argument("--converter", required=True, help="path of convert_hf_to_gguf.py")
    parser.add_argument("--python", default=sys.executable, help="a Python that can run the converter")
    parser.add_argument("--weight-type", default="q8_0", choices=["q8_0", "f16", "bf16", "f32"])
    parser.add_argument("--record", type=Path, help="write the summary of the converter's GGUF here")
    options = parser.parse_args()

    wrong = []
    for folder in options.folders:
        print(f"{folder} ({options.weight_type})", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            if not _check(folder, options, Path(scratch)):
                wrong.append(str(folder))
    sys.exit(f"wrong: {' '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
