"""Compare the importer's GGUF with the one that llama.cpp's own converter makes from the same checkpoint.

    python -m benchmarks.check_importer --converter llama.cpp/convert_hf_to_gguf.py \\
        --python torch-venv/bin/python FOLDER...

The converter needs torch and transformers, so it may run under another Python.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
from numpy.typing import NDArray

from slotwise.server.models.locate import ModelSource, locate

TEXTS = [
    "The capital of France is",
    " leading space, two  spaces,\ttab and\n\nnewlines \n",
    "I'm sure they've paid $1234567.89 by 2031-04-05, haven't they?",
    "def add(a, b):\n        return a + b  # sum\r\n",
    "naïve café, Привет, 你好世界, こんにちは 🦙🚀",
    "<|im_start|>user\nHi<|im_end|>\n<s>[INST] there</s><|eot_id|>",
]
PROBABILITY_TOLERANCE = 1e-4


def compare(ours: Path, theirs: Path) -> bool:
    """Print one line for each aspect, and say whether the two files are the same model."""
    our_file, their_file = gguf.GGUFReader(ours), gguf.GGUFReader(theirs)
    our_keys, their_keys = _metadata(our_file), _metadata(their_file)
    keys = [key for key in sorted(our_keys | their_keys) if our_keys.get(key) != their_keys.get(key)]
    print(f"  metadata: {len(keys)} of {len(their_keys)} keys differ")
    for key in keys:
        print(f"    {key}: ours {our_keys.get(key)!s:.40}, theirs {their_keys.get(key)!s:.40}")
    # Tokenizer keys can say one thing in several ways, so the token ids judge them.
    keys = [key for key in keys if not key.startswith("tokenizer.ggml.") or key.endswith("_token_id")]

    our_tensors, their_tensors = ({t.name: t for t in file.tensors} for file in (our_file, their_file))
    names = our_tensors | their_tensors
    tensors = [name for name in names if not _same_tensor(our_tensors.get(name), their_tensors.get(name))]
    print(f"  tensors: {len(tensors)} of {len(names)} differ", *tensors[:5])

    architecture = their_keys["general.architecture"]
    if architecture == "clip":
        return not (keys or tensors)

    their_ids = token_ids(theirs)
    texts = [text for text, a, b in zip(TEXTS, token_ids(ours), their_ids, strict=True) if a != b]
    print(f"  token ids: {len(texts)} of {len(TEXTS)} texts differ", *map(repr, texts))
    if architecture == "bert":  # it predicts no tokens
        return not (keys or tensors or texts)

    gap = np.abs(first_token_probabilities(ours, their_ids) - first_token_probabilities(theirs, their_ids))
    print(f"  first-token probabilities: at most {gap.max():.1e} apart")
    return not (keys or tensors or texts) and bool(gap.max() <= PROBABILITY_TOLERANCE)


def summary(path: Path) -> dict[str, Any]:
    """A few digests that stand for a GGUF, for tests that run without the converter."""
    file = gguf.GGUFReader(path)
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
    model = llama_cpp.Llama(str(path), n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False)
    rows = []
    for prompt in prompts:
        model.reset()  # type: ignore[no-untyped-call]
        model.eval(prompt)
        logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))
        weights = np.exp(logits.astype(np.float64) - logits.max())
        rows.append(weights / weights.sum())
    model.close()
    return np.array(rows)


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


def _convert(command: list[Any], target: Path) -> Path:
    run = subprocess.run([*command, "--outfile", target], capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"the converter failed:\n{run.stderr[-2000:]}")
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="safetensors checkpoints")
    parser.add_argument("--converter", required=True, help="path of convert_hf_to_gguf.py")
    parser.add_argument("--python", default=sys.executable, help="a Python that can run the converter")
    parser.add_argument("--weight-type", default="q8_0", choices=["q8_0", "f16", "bf16", "f32"])
    parser.add_argument("--record", type=Path, help="write the summary of the converter's GGUF here")
    options = parser.parse_args()

    all_same = True
    for folder in options.folders:
        print(f"{folder} ({options.weight_type})")
        with tempfile.TemporaryDirectory() as scratch:
            theirs = Path(scratch, "reference.gguf")
            command = [options.python, options.converter, folder, "--outtype", options.weight_type]
            ours = locate(ModelSource(str(folder), weight_type=options.weight_type))
            all_same &= compare(ours.path, _convert(command, theirs))
            if ours.projector:
                print("  its projector")
                all_same &= compare(ours.projector, _convert([*command, "--mmproj"], Path(scratch, "mmproj.gguf")))
            if options.record:
                options.record.write_text(json.dumps(summary(theirs), indent=1) + "\n")
    sys.exit(0 if all_same else "the files differ")


if __name__ == "__main__":
    main()
