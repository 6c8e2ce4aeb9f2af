"""Folders as Ollama and LM Studio lay them out."""

import hashlib
import json


def at_home(home):
    """The variables that make `home` the only place where other programs' models are looked for."""
    return {"HOME": str(home), "OLLAMA_MODELS": str(home / ".ollama/models"), "LLAMA_CACHE": str(home / "llama")}


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def put_in_ollama(home, name, **layers):
    """`name` is [HOST/OWNER/]MODEL:TAG. Returns each layer's file."""
    store, digests = home / ".ollama/models", {kind: hashlib.sha256(data).hexdigest() for kind, data in layers.items()}
    listed = [
        {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digests[kind]}", "size": len(data)}
        for kind, data in layers.items()
    ]
    place = (name if "/" in name else f"registry.ollama.ai/library/{name}").replace(":", "/")
    put(store / "manifests" / place, json.dumps({"schemaVersion": 2, "layers": listed}).encode())
    return {kind: put(store / "blobs" / f"sha256-{digests[kind]}", data) for kind, data in layers.items()}


def state_of(folder):
    """Differs after anything in it has been written, added or removed."""
    return {path: path.lstat().st_ctime_ns for path in folder.rglob("*")}
