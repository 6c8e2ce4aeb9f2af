"""Have transformers write a tiny random checkpoint for each of configs.py. It needs torch, but not slotwise.

python -m benchmarks.importer.checkpoints --engine llama.cpp FOLDER   # for check_importer
python -m benchmarks.importer.checkpoints --record tests/server/models/recorded/families.json
"""

import argparse
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

from benchmarks.importer.configs import CONFIGS, Json
from benchmarks.importer.reference import outputs
from benchmarks.importer.vocabularies import write_tokenizer
from tests.server.models.noise import noise

_RECORDED_TOKENS = 288
_RECORDED_PROMPT = [5 + 37 * index % 250 for index in range(40)]  # longer than the windows and the trained length


def write_model(name: str, folder: Path, vocab_size: int) -> list[Json]:
    """Returns the config as it was published, which is the one in the folder, and as transformers spells it now."""
    config = CONFIGS[name][1]
    size = {"vocab_size": vocab_size}
    config = config | ({"text_config": config["text_config"] | size} if "text_config" in config else size)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    model = getattr(transformers, config["architectures"][0])(transformers.AutoConfig.from_pretrained(folder))
    embeds = name.endswith("embedding")
    (model.base_model if embeds else model).save_pretrained(folder)
    respelt = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").unlink(missing_ok=True)

    shapes = {key: tuple(value.shape) for key, value in load_file(folder / "model.safetensors").items()}
    weights = {key: torch.tensor(noise(key, shape), dtype=torch.float16) for key, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    if embeds:
        (folder / "modules.json").write_text('[{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}]')
        (folder / "1_Pooling").mkdir(exist_ok=True)
        mode = "lasttoken" if name.startswith("qwen") else "cls_token"
        (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
    return [config, respelt]


def write_all(target: Path, models: Path, scratch: Path) -> None:
    @cache
    def tokenizer(vocabulary: str, appends_end: bool) -> tuple[Path, int]:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        return folder, write_tokenizer(vocabulary, models, folder, appends_end)

    for name, (vocabulary, _) in CONFIGS.items():
        source, tokens = tokenizer(vocabulary, name == "qwen3-embedding")
        write_model(name, target / name, tokens + -tokens % 64)  # the published ones are padded too
        shutil.copytree(source, target / name, dirs_exist_ok=True)


def record(target: Path, scratch: Path) -> None:
    """All that a test needs to write the same weights and to judge the engine's output, a line for each checkpoint."""
    lines = []
    for name in CONFIGS:
        folder = scratch / name
        configs = write_model(name, folder, _RECORDED_TOKENS)
        shapes = {key: list(value.shape) for key, value in load_file(folder / "model.safetensors").items()}
        (output,) = outputs(folder, [_RECORDED_PROMPT], answers=[_RECORDED_TOKENS - 2, _RECORDED_TOKENS - 1])
        entry = {"configs": configs, "shapes": shapes, "prompt": _RECORDED_PROMPT}
        lines.append(f'"{name}": ' + json.dumps(entry | {"output": [float(f"{value:.4g}") for value in output]}))
    target.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--engine", type=Path, help="llama.cpp's source, for its vocabularies")
    source.add_argument("--record", action="store_true", help="write transformers' outputs for the tests instead")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.record:
            record(options.target, Path(scratch))
        else:
            write_all(options.target, options.engine / "models", Path(scratch))


if __name__ == "__main__":
    main()
