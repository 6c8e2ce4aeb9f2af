"""A small seeded GGUF file for each type of decision model, on the architecture that the real one has."""

from dataclasses import dataclass, field
from string import ascii_lowercase, ascii_uppercase

import gguf

from tests.decision_models import architectures, templates
from tests.tiny_models import write_model

WINDOW = 4096
TAKES_IMAGES = ("openjev", "pplx-decider", "h2o-lightning", "lfm2-d1")
CONTROL = ["<|startoftext|>", "<|im_start|>", "<|im_end|>", "<|box_end|>", "[CLS]", "[SEP]", "[MASK]", "<|switch|>"]
# Labels of more than one letter, with gaps so that fallbacks are used, and words that keep the prompts short.
WORDS = [
    *(f" {letter}" for letter in ascii_uppercase + ascii_lowercase[:3]),
    *(f"A{letter}" for letter in ascii_uppercase[::2]),
    *(f"0{digit}" for digit in range(7)),
    *("yes", "Yes", "no", "No", "NO", "null", "true", "false", " word"),
]
TEMPERATURES = {"choice": 1.0, "choice.2": 1.3, "choice.3_5": 0.8, "choice.11": 0.7, "score": 1.2, "score.6_10": 0.9}
TEMPERATURES |= {"noul": 1.5, "choice.small": 0.6, "choice.large": 0.5, "image": 2.0}


@dataclass(frozen=True)
class Recipe:
    architecture: object
    template: str
    sharpness: float = 1.0  # divides the temperatures, so that answers are neither uniform nor certain
    metadata: dict = field(default_factory=dict)


RECIPES = {
    "openjev": Recipe(architectures.qwen35, templates.LETTERED),
    "pplx-decider": Recipe(architectures.qwen35, templates.LABELLED),
    "granite-switch": Recipe(architectures.granite_switch, templates.SWITCHED),
    "nimble": Recipe(architectures.qwen35, templates.SCHEMA),
    "lev": Recipe(architectures.qwen35, templates.LABELLED),
    "vllm-d3": Recipe(architectures.qwen35_both_ways, templates.LABELLED),
    "h2o-lightning": Recipe(
        architectures.qwen35,
        templates.NAMELESS,
        metadata={".decision.labels": [*(f" {letter}" for letter in ascii_uppercase), *ascii_lowercase]},
    ),
    "lfm2-d1": Recipe(architectures.lfm2, templates.LABELLED),
    "lfm3-d1": Recipe(architectures.lfm3, templates.PACKED),
    "lfm3-d1-omni": Recipe(architectures.lfm3, templates.PACKED),
    "kev": Recipe(architectures.qwen35_pointer, templates.POINTED),
    "laya": Recipe(architectures.modern_bert, templates.MASKED, metadata={".decision.max_head_tokens": 96}),
    "lfm2-d1-omni": Recipe(architectures.lfm2_masks, templates.BUDGETED),
    "clef": Recipe(architectures.clef, templates.JOINT),
    "vllm-decision2": Recipe(architectures.decision2, templates.SPANNED),
}


def tokenizer():
    characters = gguf.vocab.bytes_to_unicode()
    tokens, merges = [characters[byte] for byte in range(256)], []
    for word in sorted(WORDS, key=len, reverse=True):
        spelt = "".join(characters[byte] for byte in word.encode())
        for end in range(2, len(spelt) + 1):
            if spelt[:end] not in tokens:
                tokens.append(spelt[:end])
                merges.append(f"{spelt[: end - 1]} {spelt[end - 1]}")
    kinds = [gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.USER_DEFINED]
    kinds += [gguf.TokenType.CONTROL] * len(CONTROL)
    tokens += ["<think>", *CONTROL]
    roles = {"bos": "<|startoftext|>", "eos": "<|im_end|>", "seperator": "[SEP]", "mask": "[MASK]"}
    fields = {"model": "gpt2", "pre": "gpt-2", "tokens": tokens, "merges": merges, "token_type": list(map(int, kinds))}
    fields |= {f"{role}_token_id": tokens.index(text) for role, text in roles.items()}
    return {f"tokenizer.ggml.{name}": value for name, value in fields.items()}


def write_decision_model(path, name, recipe=None, **overrides):
    """An override of None leaves its key out."""
    recipe = recipe or RECIPES[name]
    # A prompt of text gets no automatic BOS, even where the vocabulary asks for one.
    metadata = {"general.type": "model", "tokenizer.ggml.add_bos_token": True} | tokenizer()
    metadata |= {".decision.type": name, "tokenizer.chat_template.systemone": recipe.template}
    metadata |= {f".decision.temperature.{key}": value / recipe.sharpness for key, value in TEMPERATURES.items()}
    metadata |= {
        ".decision.score_bias.3.0": 0.6 / recipe.sharpness,
        ".decision.score_bias.3.2": -0.5 / recipe.sharpness,
    }
    architecture, sizes, tensors = recipe.architecture(len((metadata | overrides)["tokenizer.ggml.tokens"]))
    metadata = sizes | metadata | recipe.metadata | overrides
    metadata = {key: value for key, value in metadata.items() if value is not None}
    return write_model(path, architecture, metadata, tensors, seed=sum(name.encode()), scale=2.0)


def model_flags(folder, name):
    """Write the type's files, and return the flags that load them in either server."""
    flags = ["-t", "1", "-m", str(write_decision_model(folder / f"{name}.gguf", name))]
    if name in TAKES_IMAGES:
        flags += ["--mmproj", str(write_model(folder / "projector.gguf", *architectures.projector()))]
    return flags
