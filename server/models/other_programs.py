"""The models that llama-server, LM Studio and Ollama have downloaded. Their folders are only ever read."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.flags.text_files import read_text_file
from slotwise.server.models.cache import expanded, user_cache_home
from slotwise.server.models.choice import PREFERRED_QUANTS, HubRequest, has_quant, quant_of
from slotwise.server.models.found import Found, first_shards, in_repo_folder, visible
from slotwise.server.models.gguf_file import is_whole, model_stem
from slotwise.server.models.hub import hub_cache, repo_of
from slotwise.server.models.ollama_store import in_ollama, ollama_problem

# A file that another program writes may be unreadable, half written, or in a later format.
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, StartupError)

log = logging.getLogger("slotwise")


def in_other_programs() -> list[Found]:
    return [*_in_llama_cache(), *_in_lm_studio(), *in_ollama()]


def downloaded_elsewhere(request: HubRequest, any_quant: bool) -> Found | None:
    """Another program's copy of the file that -hf would download. With `any_quant`, one that will do instead."""
    copies = [found for found in in_other_programs() if found.repo.lower() == request.repo.lower()]
    if request.file:
        fitting = [found for found in copies if found.path.as_posix().endswith(f"/{request.file}")]
    else:
        quants = [request.quant] if request.quant else PREFERRED_QUANTS if any_quant else PREFERRED_QUANTS[:1]
        fitting = [found for quant in quants for found in copies if _is_quant(found, quant)]
        fitting += copies if any_quant and not request.quant else []
    return next((found for found in fitting if all(map(is_whole, found.files)) and not ollama_problem(found)), None)


def _is_quant(found: Found, quant: str) -> bool:
    return has_quant(found.path.name, quant) or found.name.lower().endswith(f":{quant.lower()}")


def _in_llama_cache() -> Iterator[Found]:
    """It is laid out as the Hugging Face cache is, which llama-server shares unless LLAMA_CACHE is set."""
    folder = expanded(chosen) if (chosen := os.environ.get("LLAMA_CACHE")) else user_cache_home() / "llama.cpp"
    with suppress(OSError):
        yield from _in_flat_cache(folder)
        if folder.resolve() != hub_cache().resolve():
            newest: dict[str, Found] = {}
            for snapshot in sorted(folder.glob("models--*/snapshots/*/"), key=lambda path: path.stat().st_mtime):
                newest |= {
                    one.name: one for one in in_repo_folder(snapshot, repo_of(snapshot.parents[1]), "llama_cache")
                }
            yield from newest.values()


def _in_flat_cache(folder: Path) -> Iterator[Found]:
    """Older versions wrote OWNER_NAME_FILE, and a manifest that says which repository and projector it belongs to."""
    paths, known = visible(folder), {}
    for manifest in (path for path in paths if path.match("manifest=*=*=*.json")):
        with suppress(*_UNREADABLE):
            repo, content = "/".join(manifest.name.split("=")[1:3]), json.loads(manifest.read_bytes())
            names = [content[key]["rfilename"] for key in ("ggufFile", "mmprojFile") if key in content]
            model, *projectors = (folder / f"{repo}/{name}".replace("/", "_") for name in names)
            projector = next(filter(Path.is_file, projectors), None)
            known[model] = Found(model, projector, repo, name=f"{repo}:{quant_of(names[0])}", source="llama_cache")
    for path in first_shards(paths):
        yield known.get(path) or Found(path, name=model_stem(path.name), source="llama_cache")


def _in_lm_studio() -> Iterator[Found]:
    with suppress(*_UNREADABLE):
        for publisher in filter(Path.is_dir, visible(_lm_studio_folder())):
            with suppress(OSError):
                for folder in filter(Path.is_dir, visible(publisher)):
                    yield from in_repo_folder(folder, f"{publisher.name}/{folder.name}", "lmstudio")


def _lm_studio_folder() -> Path:
    """Its home may have been moved, and so may the models within it."""
    user = expanded("~")
    home = user / ".lmstudio" if (user / ".lmstudio").is_dir() else user / ".cache" / "lm-studio"
    if (pointer := user / ".lmstudio-home-pointer").is_file():
        with suppress(*_UNREADABLE):
            home = expanded(read_text_file(pointer, "LM Studio").strip() or str(home))
    try:
        if chosen := json.loads((home / "settings.json").read_bytes())["downloadsFolder"]:
            return expanded(chosen)
    except (OSError, KeyError):
        pass
    except (ValueError, TypeError) as error:
        log.warning("Looking for LM Studio's models in %s, as its settings.json is not valid: %s", home, error)
    return home / "models"
