"""The command line that every race shares."""

import argparse
import subprocess
from pathlib import Path

from benchmarks.contestant import SLOTWISE
from slotwise.server.loading.machine import usable_cores
from slotwise.server.models.locate import ModelSource, locate


def race_parser(
    description: str | None, model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", rounds: int = 5, peers: bool = False
) -> argparse.ArgumentParser:
    """With `peers`, --peer takes several commands."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--peer", required=True, nargs="+" if peers else None, help="another server's command, with flags of its own"
    )
    parser.add_argument("--ours", default=SLOTWISE, help="likewise")
    parser.add_argument("--model", default=model, help="a path or a repository")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=rounds)
    return parser


def quantized_file(repo: str, kind: str, peer: Path) -> Path:
    """Made once, from 16-bit weights, by the llama-quantize that lies beside the peer."""
    source = locate(ModelSource(repo=repo, weight_type="f16")).path
    path = source.with_name(f"{kind}-from-{source.name}")
    if not path.exists():
        unfinished = path.with_suffix(".part")
        subprocess.run([peer.with_name("llama-quantize"), source, unfinished, kind], check=True, capture_output=True)
        unfinished.rename(path)
    return path


def model_file(name: str) -> Path:
    return locate(ModelSource(path=name) if Path(name).exists() else ModelSource(repo=name)).path
