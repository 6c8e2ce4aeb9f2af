"""Checks that a model's MTP head drafts the same tokens here as in llama-server, on generated models."""

import argparse
import re
import sys
from itertools import takewhile
from pathlib import Path

import httpx

from benchmarks.architecture_cases import text
from benchmarks.architecture_models import generate
from benchmarks.contestant import Contestant
from slotwise.server.loading.engine_options import HEAD_ARCHITECTURES
from tests.server.in_process import drafts_of_head

_LENGTH = 3
_END_TOKENS = (257, 259)
_FLAGS = ["-t", "1", "-c", "1024", "--spec-type", "draft-mtp", "--spec-draft-n-max", str(_LENGTH)]
_PROMPT, _TOKENS = bytes(text(0, 200)).decode(), 24


def theirs(peer: str, model: Path) -> list[list[int]]:
    """Its debug log names each drafted token. slotwise ends a draft before an end token, so these are cut there too."""
    with Contestant([peer, "-m", str(model), *_FLAGS, "-lv", "5"]) as server:
        body = {"prompt": _PROMPT, "n_predict": _TOKENS, "temperature": 0, "ignore_eos": True}
        httpx.post(f"{server.url}/completion", json=body, timeout=120, verify=False)
        tokens = [int(token) for token in re.findall(r"draft candidate +0, pos +\d+: +(\d+)", server.log())]
    drafts = (tokens[start : start + _LENGTH] for start in range(0, len(tokens), _LENGTH))
    return [list(takewhile(lambda token: token not in _END_TOKENS, draft)) for draft in drafts]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="the path of llama-server")
    peer, failures = parser.parse_args().peer, 0
    for model in generate(HEAD_ARCHITECTURES, heads=True):
        expected = theirs(peer, model)
        ours = drafts_of_head(_PROMPT, _TOKENS, "-m", model, *_FLAGS)
        compared = _TOKENS // 2  # the last drafts are cut to fit the reply
        same = len(ours) >= compared and ours[:compared] == expected[:compared]
        print(f"{model.stem}: {f'the same {compared} drafts' if same else f'DIFFERS: {ours} against {expected}'}")
        failures += not same
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
