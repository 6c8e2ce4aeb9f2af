"""Tiny models for the tests of Ollama's API. One follows a script, since that API has no grammars or biases."""

from itertools import pairwise

import numpy as np

from tests.e2e.agent_model import END, MARKERS, TEMPLATE
from tests.tiny_models import WIDTH, dimensions, llama_tensors, vocabulary_size, write_model
from tests.tiny_vision import write_qwen2vl

WINDOW = 1024
INFILL = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
_TOKENS = {text: 260 + index for index, text in enumerate(MARKERS + INFILL)} | {"end": END}
_SCRIPTS = [
    ["\n", *"Hi!", "end"],
    ["<think>", *"um", "</think>", "H"],
    [":", "<tool_call>", "{"],  # the grammar of the tools writes the rest
    ["</tool_call>", "end"],
    ["<|fim_middle|>", *"+1", "end"],
    "zz",  # never ends
]
_CALLS = "{% if tools and not enable_thinking and messages[-1].role == 'user' %}:{% endif %}"


def write_scripted(path):
    """Its layers add nothing, so each token depends only on the one before it."""
    tensors = llama_tensors(1, size := vocabulary_size(MARKERS + INFILL))
    embeddings, output = np.zeros((size, WIDTH)), np.zeros((size, WIDTH))
    embeddings[:, -1] = 1
    steps = [[_TOKENS.get(text) or ord(text) for text in pair] for script in _SCRIPTS for pair in pairwise(script)]
    for column, (token, following) in enumerate(steps):
        embeddings[token] = np.eye(WIDTH)[column]
        output[following, column] = 4
    output[[ord("}"), ord('"'), _TOKENS["</tool_call>"], END], -1] = 4, 2, 2, 1  # otherwise, close what is open
    tensors |= {"token_embd.weight": embeddings, "output.weight": output}
    tensors |= {name: np.zeros(tensors[name]) for name in ("blk.0.attn_output.weight", "blk.0.ffn_down.weight")}
    metadata = {"tokenizer.chat_template": TEMPLATE + _CALLS, "general.basename": "Script", "general.file_type": 0}
    return write_model(path, "llama", dimensions(1, WINDOW) | metadata, tensors, extra_tokens=MARKERS + INFILL)


def write_all(folder):
    """As --models-dir reads them, and the flags that serve each alone."""
    (folder / "seer").mkdir()
    seer, projector = write_qwen2vl(folder / "seer", {".context_length": WINDOW})
    vectors = dimensions(1, 64) | {".attention.causal": False, ".pooling_type": 1}
    return {
        "script": ["-m", write_scripted(folder / "script.gguf")],
        "seer": ["-m", seer, "--mmproj", projector, "-a", "seer"],
        "vectors": ["-m", write_model(folder / "vectors.gguf", "llama", vectors, llama_tensors(1))],
    }
