"""List, download and delete models."""

import difflib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from slotwise.server.api.dialects.ollama.wire import own_name
from slotwise.server.errors import StartupError
from slotwise.server.flags.spec import switch
from slotwise.server.flags.table import Settings
from slotwise.server.loading.engine_options import model_source
from slotwise.server.models import hub
from slotwise.server.models.cache import expanded
from slotwise.server.models.converted import conversions, weight_type_of
from slotwise.server.models.found import Found
from slotwise.server.models.gguf_metadata import read_metadata
from slotwise.server.models.inventory import all_models, in_folder, incomplete, leftovers, named
from slotwise.server.models.locate import ModelSource, locate
from slotwise.server.models.ollama_store import ollama_problem
from slotwise.server.models.other_programs import downloaded_elsewhere
from slotwise.server.models.refs import protect_downloads
from slotwise.server.router.preview import preview

_USAGE = "write `slotwise models` and then list, pull OWNER/NAME[:QUANT]... or remove NAME..."
_COLUMNS = ("name", "size", "quant", "purpose", "source", "path")


@dataclass(frozen=True)
class Flags(Settings):
    """The models mode: slotwise models [list | pull OWNER/NAME[:QUANT]... | remove NAME...]"""

    operands: tuple[str, ...] = field(default=(), kw_only=True, metadata={"actions": ("list", "pull", "remove")})
    as_json: bool = switch("--json", False, "list as JSON, with sizes in bytes")
    keep_converted: bool = switch("--keep-converted", False, "remove safetensors, but keep what they were converted to")

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_router", False)  # --models-dir only adds to the list


def main(settings: Flags) -> int:
    action, *names = settings.operands or ["list"]
    action = {"ls": "list", "rm": "remove"}.get(action, action)
    if settings.as_json and action != "list":
        raise StartupError("--json is for `slotwise models list`")
    if settings.keep_converted and action != "remove":
        raise StartupError("--keep-converted is for `slotwise models remove`")
    protect_downloads()
    if action == "list" and not names:
        _list(settings)
    elif action == "pull" and (names or settings.hf_repo):
        for name in names or [settings.hf_repo]:
            _pull(replace(model_source(settings), path="", repo=own_name(name)))
    elif action == "remove" and names:
        _remove(names, settings)
    else:
        raise StartupError(_USAGE)
    return 0


def _everything(settings: Settings) -> list[Found]:
    return [*in_folder(settings.models_dir, settings.weight_type), *all_models(), *incomplete()]


def _list(settings: Flags) -> None:
    rows = [_describe(found) for found in sorted(_everything(settings), key=lambda found: found.name.lower())]
    if settings.as_json:
        print(json.dumps(rows, indent=2))
    elif not rows:
        print("There are no models yet. `slotwise models pull OWNER/NAME[:QUANT]` downloads one.")
    else:
        shown = [row | {"size": _rounded(row["size"]), "path": _from_home(row["path"])} for row in rows]
        table = [[*map(str.upper, _COLUMNS)], *([_printable(row[key] or "-") for key in _COLUMNS] for row in shown)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for cells in table:
            print("  ".join(map(str.ljust, cells, widths)).rstrip())
        if problems := [_printable(row["problem"]) for row in rows if row["problem"]]:
            print("", *problems, sep="\n")


def _describe(found: Found) -> dict[str, Any]:
    quant = purpose = ""
    if found.source == "incomplete":
        problem = f"{found.name} is not whole yet: pulling it again resumes the download"
    elif not (problem := ollama_problem(found) or (seen := preview(found.path)).problem):
        purpose = seen.purpose
    with suppress(StartupError, OSError):
        if found.source != "incomplete":
            quant = "safetensors" if found.path.is_dir() else read_metadata(found.path).quant
    return {
        "name": found.name,
        "size": _size(found),
        "quant": quant,
        "purpose": purpose,
        "source": found.source,
        "path": str(found.path),
        "projector": str(found.projector or ""),
        "problem": problem,
    }


def _pull(source: ModelSource) -> None:
    """Unlike a start, it asks the hub even for a model that is here, and so brings it up to date."""
    from slotwise.server.models.download import download
    from slotwise.server.models.removal import remove

    request = source.request
    if hub.is_offline(source.offline):
        raise StartupError("nothing is downloaded under --offline or HF_HUB_OFFLINE")
    if not hub.cached(request, any_quant=False) and (found := downloaded_elsewhere(request, any_quant=False)):
        print(f"{source.repo} is already at {found.path}")
        return
    download(request, source.token)
    path = locate(source).path
    same_type = [one for one in conversions() if one.repo == request.repo and weight_type_of(one) == source.wanted_type]
    if any(one.path == path for one in same_type):
        remove([one for one in same_type if one.path != path])  # those of older revisions
    print(f"{source.repo} is at {path}")


def _remove(names: list[str], settings: Flags) -> None:
    """One wrong name removes nothing."""
    from slotwise.server.models.removal import check_removable, remove

    models = _everything(settings)
    doomed = dict.fromkeys(found for name in names for found in _meant(name, models, settings.keep_converted))
    for found in doomed:
        check_removable(found)
    for found in doomed:
        size = _size(found)
        remove([found])
        print(f"Removed {_printable(found.name)} ({found.source}, {_rounded(size)})")


def _meant(name: str, models: list[Found], keep_converted: bool) -> list[Found]:
    """Where another program has a model of the same name, ours."""
    ours = [found for found in models if found.source in ("cache", "converted", "incomplete")]
    path = str(expanded(name).resolve())  # a conversion of a folder is listed under its whole path
    if not (matches := named(name, ours) or named(path, ours) or named(name, models)):
        close = difflib.get_close_matches(name, [found.name for found in models], n=1)
        advice = f"did you mean {close[0]}?" if close else "`slotwise models` lists them"
        raise StartupError(f"there is no model {name!r}; {advice}")
    downloads = dict.fromkeys(found.name for found in matches if found.source == "cache")
    if len(downloads) > 1:
        raise StartupError(f"{name} names several models: pass any of {', '.join(downloads)}")
    checkpoints = {found.repo for found in matches if found.source == "cache" and found.path.is_dir()}
    matches += [found for found in ours if found.source == "converted" and found.repo in checkpoints]
    if not (matches := [found for found in matches if not (keep_converted and found.source == "converted")]):
        raise StartupError(f"only the conversion of {name} is here: leave out --keep-converted to remove it")
    return matches


def _size(found: Found) -> int:
    with suppress(OSError):
        files = leftovers(found.repo) if found.source == "incomplete" else found.files
        return sum(path.stat().st_size for path in files)
    return 0


def _rounded(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def _from_home(path: str) -> str:
    with suppress(ValueError):
        return str("~" / Path(path).relative_to(expanded("~")))
    return path


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)
