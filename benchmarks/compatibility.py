"""Sends llama-server and slotwise the same requests, and lists where their status, headers and keys differ.

    python -m benchmarks.compatibility --peer PATH/llama-server

It fails if llama-server's manual or request parser has a field that no case sends, or if a difference is not named in
docs/compatibility.md.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from benchmarks.compatibility_cases import Case, cases
from benchmarks.contestant import SLOTWISE, Contestant
from slotwise.server.models.locate import ModelSource, locate
from tests.tiny_models import write_llama

ROOT = Path(__file__).parent.parent
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
ORIGIN = {"origin": "http://localhost"}  # for the CORS headers
CONNECTION_HEADERS = {"connection", "content-length", "date", "keep-alive", "server", "transfer-encoding"}
# The sections of the manual for audio, router mode and decision models, which have comparisons of their own or none.
OTHER_SECTIONS = re.compile(r"/tts|/audio|/realtime|/systemone|`/models")


def server_flags(source: Path, folder: Path) -> dict[str, list[object]]:
    """A tiny random model that says "zzz", under a template that reasons and calls tools; and two real encoders."""
    model = write_llama(folder / "tiny.gguf", extra_tokens=MARKERS)
    template = source / "models/templates/Qwen-Qwen3-0.6B.jinja"
    chat = ["-m", model, "--chat-template-file", template, "-c", 4096, "-np", 2, "-n", 3, "-l", "122+100"]
    embedder = locate(ModelSource(repo="sentence-transformers/all-MiniLM-L6-v2")).path
    reranker = locate(ModelSource(repo="cross-encoder/ms-marco-MiniLM-L6-v2")).path
    return {
        "chat": [*chat, "--reasoning", "off", "--metrics", "--props"],
        "embedding": ["-m", embedder, "--embeddings"],
        "rerank": ["-m", reranker, "--reranking"],
    }


def key_paths(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}{key}"
            yield from key_paths(item, f"{path}{key}.")


def features(response: httpx.Response) -> set[str]:
    """What a client could depend on, other than values. The events of a stream are pooled by type."""
    kind = response.headers.get("content-type", "").partition(";")[0]
    found = {f"header {name}" for name in response.headers if name not in CONNECTION_HEADERS}
    if not response.content:
        return found - {"header content-type"}
    if kind == "application/json":
        found |= set(key_paths(response.json(), "key "))
    elif kind == "text/event-stream":
        for event in map(json.loads, re.findall(r"^data: (\{.*)$", response.text, re.MULTILINE)):
            # A reply that is cut short ends with one name in llama-server, and with another in OpenAI's API.
            name = event.get("type", "").replace("incomplete", "completed")
            found |= set(key_paths(event, f"key {name}:" if name else "key "))
    else:
        found |= {f"series {name}" for name in re.findall(r"^# TYPE (\S+)", response.text, re.MULTILINE)}
    return found | {f"type {kind}"}


def outermost(names: set[str]) -> list[str]:
    return sorted(name for name in names if not any(name.startswith(f"{other}.") for other in names))


def compare(case: Case, peer: httpx.Client, ours: httpx.Client) -> Iterator[tuple[str, str]]:
    """The kind and the subject of each difference."""
    method, path = case.route.split()
    theirs, mine = (client.request(method, path, json=case.body) for client in (peer, ours))
    if theirs.status_code != mine.status_code:
        kind = "refused" if theirs.is_success else "taken" if mine.is_success else "other status"
        yield kind, f"{case.label} ({theirs.status_code} there, {mine.status_code} here)"
    else:
        yield from (("missing", name) for name in outermost(features(theirs) - features(mine)))
        yield from (("added", name) for name in outermost(features(mine) - features(theirs)))


def unsent_fields(source: Path) -> set[str]:
    folder = source / "tools/server"
    manual = (folder / "README.md").read_text().partition("## API Endpoints")[2].partition("## Server tools")[0]
    fields = set()
    for section in re.split(r"^### ", manual, flags=re.MULTILINE):
        if not OTHER_SECTIONS.search(section.partition("\n")[0]):
            options = re.split(r"\*+Response", section)[0]
            fields |= set(re.findall(r"^`([a-z_]+)`:", options, re.MULTILINE))
    parser = (folder / "server-schema.cpp").read_text().partition("make_tts_schema")[0]
    fields |= set(re.findall(r'^ *(?:add\(\(new field_\w+|->add_alias)\("([a-z_]+)"', parser, re.MULTILINE))
    for name in ("server-chat.cpp", "server-common.cpp"):
        text = (folder / name).read_text().partition("convert_transcriptions_to_chatcmpl")[0]
        fields |= set(re.findall(r'body(?:, |\.contains\()"([a-z_]+)"', text))
    return fields - {path.rpartition(".")[2] for case in cases() for path in key_paths(case.body)}


def is_listed(kind: str, subject: str, page: str) -> bool:
    """The page must name each refusal, and each thing that is missing. What slotwise adds harms no client."""
    if kind == "missing":
        name = re.split("[ .:]", subject)[-1]
        return f"`{name}`" in page
    return kind != "refused" or subject.partition(" (")[0].split(", ")[-1].lower() in page.replace("`", "").lower()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", required=True, help="llama-server's path")
    peer_path = parser.parse_args().peer
    source = Path(subprocess.check_output([sys.executable, ROOT / "scripts/engine.py", "source"], text=True).strip())
    found: dict[tuple[str, str], set[str]] = defaultdict(set)
    with tempfile.TemporaryDirectory() as folder:
        for name, flags in server_flags(source, Path(folder)).items():
            arguments = [*map(str, flags), "-t", "1"]
            with (
                Contestant([peer_path, *arguments, "--slot-save-path", tempfile.mkdtemp(dir=folder)]) as peer,
                Contestant([SLOTWISE, *arguments, "--slot-save-path", tempfile.mkdtemp(dir=folder)]) as ours,
                httpx.Client(base_url=peer.url, timeout=120, headers=ORIGIN | {"connection": "close"}) as to_peer,
                httpx.Client(base_url=ours.url, timeout=120, headers=ORIGIN) as to_ours,
            ):
                for case in (case for case in cases() if case.server == name):
                    for difference in compare(case, to_peer, to_ours):
                        found[difference].add(case.route.split()[1])
    page = (ROOT / "docs/compatibility.md").read_text()
    unlisted = [difference for difference in found if not is_listed(*difference, page)]
    for (kind, subject), routes in sorted(found.items()):
        print(f"{'UNLISTED ' if (kind, subject) in unlisted else ''}{kind}: {subject}: {' '.join(sorted(routes))}")
    kinds = [kind for kind, _ in found]
    print(f"{len(list(cases()))} requests;", ", ".join(f"{kinds.count(kind)} {kind}" for kind in sorted(set(kinds))))
    if unsent := unsent_fields(source):
        print("fields that no case sends:", *sorted(unsent))
    sys.exit(bool(unlisted or unsent))


if __name__ == "__main__":
    main()
