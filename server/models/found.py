"""A model that is on disk, and how to tell the models in a folder."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Literal

from slotwise.server.errors import StartupError
from slotwise.server.models.choice import HubRequest, choose, is_gguf_model, quant_of
from slotwise.server.models.gguf_file import model_stem, shard_names, shard_paths

Source = Literal["path", "models_dir", "cache", "converted", "incomplete", "llama_cache", "lmstudio", "ollama"]


@dataclass(frozen=True, slots=True)
class Found:
    path: Path  # the first GGUF shard, or a folder of safetensors
    projector: Path | None = None
    repo: str = ""  # on the hub, if it came from there
    _: KW_ONLY
    name: str = ""
    source: Source = "path"
    problem: str = ""  # why it cannot be served under this name
    warning: str = ""

    @property
    def files(self) -> list[Path]:
        if self.path.is_dir():
            return sorted(path for path in self.path.rglob("*") if path.is_file())
        return [*shard_paths(self.path), *filter(None, [self.projector])]


def gguf_names(repo: str, files: Collection[str]) -> dict[str, str]:
    """The first shard of each model, by the name that -hf takes. Of two with one quant, the second goes by its stem."""
    names: dict[str, str] = {}
    for file in sorted({shard_names(name)[0] for name in files if is_gguf_model(name) and name.isprintable()}):
        name = f"{repo}:{quant_of(file)}"
        names.setdefault(f"{repo}:{model_stem(Path(file).name)}" if name in names else name, file)
    return names


def in_repo_folder(folder: Path, repo: str, source: Source) -> Iterator[Found]:
    """The GGUF models that have all their shards, in a folder that mirrors a repository."""
    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*.gguf") if path.is_file()}
    for name, file in gguf_names(repo, files).items():
        with suppress(StartupError):
            projector = choose(HubRequest(repo, file=file), files).projector
            yield Found(folder / file, folder / projector if projector else None, repo, name=name, source=source)


def visible(folder: Path) -> list[Path]:
    """A name that is not printable, such as one in another encoding, could not be sent in JSON."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name.isprintable())


def first_shards(paths: list[Path]) -> list[Path]:
    firsts = [path for path in paths if path.name == shard_names(path.name)[0]]
    return [path for path in firsts if is_gguf_model(path.name) and path.is_file()]
