"""A model as an item of /models, in llama-server's shape."""

import time

from slotwise.server.api.http.routing import Json
from slotwise.server.router.catalogue import ModelSpec
from slotwise.server.router.downloads import Download, Downloads
from slotwise.server.router.entry import Entry, Status
from slotwise.server.router.fleet import Fleet
from slotwise.server.router.presets import FLAGS


def _item(name: str, source: str, status: Json) -> Json:
    return {
        "id": name,
        "aliases": [],
        "tags": [],
        "object": "model",
        "owned_by": "llamacpp",  # clients choose their llama-server behaviour by this
        "created": int(time.time()),
        "status": status,
        "architecture": {"input_modalities": ["text"], "output_modalities": ["text"]},
        "source": source,
        "can_remove": False,
    }


def download_item(download: Download) -> Json:
    return _item(download.name, "cache", {"value": "downloading", "args": []})


def model_item(fleet: Fleet, downloads: Downloads, entry: Entry) -> Json:
    spec, seen = entry.spec, entry.spec.preview
    failure = {} if entry.exit_code is None else {"failed": True, "exit_code": entry.exit_code, "error": entry.failure}
    progress = {"progress": entry.progress} if entry.progress else {}
    item = _item(entry.name, spec.source, {"value": entry.status, **_flags(spec), **failure, **progress}) | {
        "aliases": spec.aliases,
        "tags": spec.settings.tags,
        "architecture": {"input_modalities": ["text", *["image"] * seen.sees], "output_modalities": seen.outputs},
        "can_remove": spec.source == "cache" and downloads.allows("delete"),
        "purpose": seen.purpose,
        "pinned": spec.pinned,
    }
    if seen.context_length:
        item["context_length"] = seen.context_length
    if fleet.settings.models_memory_margin or entry.needs.taken:
        item["memory"] = entry.needs.as_json()
    if entry.status in (Status.LOADED, Status.SLEEPING):
        info = entry.info
        item = info | item | {"architecture": info["architecture"]}
    return item


def _flags(spec: ModelSpec) -> Json:
    """As a command, and as a section of a preset file."""
    words, lines = ["slotwise"], [f"[{spec.name}]"]
    for name in sorted(spec.options.keys() - {"hf_token"}):
        for flag, text in spec.options[name]:
            words += [flag] if text is None else [flag, text] if FLAGS[name].parse else [f"{flag}={text}"]
            lines.append(f"{flag.lstrip('-')} = {'true' if text is None else text}")
    return {"args": words, "preset": "\n".join([*lines, "", ""])}
