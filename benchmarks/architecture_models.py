"""Small random models of every architecture that the engine knows, written by the engine's own test program."""

import hashlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf

from slotwise.server.models.cache import cache_dir
from slotwise.slots.llama.binding.native import lib
from tests.tiny_models import add_vocabulary, vocabulary_size

_SPREAD = 0.3  # of the weights: at the generator's default, another prompt barely moves the probabilities
_TRAINED_LENGTH = 4096


def generate(architectures: str = "") -> list[Path]:
    """The models whose architecture matches the pattern, or all. They are kept in the user's cache."""
    source = Path(_output(sys.executable, Path(__file__).parents[1] / "scripts" / "engine.py", "source"))
    recipe = hashlib.sha256(f"{source}{architectures}{Path(__file__).read_text()}".encode()).hexdigest()[:12]
    folder = cache_dir() / "architectures" / recipe
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            raw, done = Path(scratch, "raw"), Path(scratch, "done")
            raw.mkdir()
            done.mkdir()
            chosen = ["-a", architectures] if architectures else []
            _output(_generator(source, Path(scratch)), "-o", raw, "-s", 1, "-d", _SPREAD, *chosen)
            for path in raw.iterdir():
                _copy_with_byte_vocabulary(path, done / path.name)
            done.rename(folder)
    return sorted(folder.iterdir())


def _output(*command: object, text: str | None = None) -> str:
    result = subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout.strip()


def _generator(source: Path, folder: Path) -> Path:
    """Link it with the installed engine. Of llama.cpp's common library, writing models needs only the log."""
    program = (source / "tests" / "test-llama-archs.cpp").read_text()
    program, found = re.subn(r"n_vocab = 128;", f"n_vocab = {vocabulary_size()};", program)
    assert found == 1
    libraries = Path(lib._lib._name).parent
    includes = [f"-I{source / name}" for name in ("tests", "common", "include", "ggml/include", "vendor")]
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries},--unresolved-symbols=ignore-all,-z,lazy"]
    linking += ["-lllama", "-lggml", "-lggml-base", "-no-pie"]
    sources = [source / "common" / "log.cpp", "-xc++", "-"]
    stubs = "\nvoid common_init() {}\nbool tty_can_use_colors() { return false; }\n"
    _output("c++", "-std=c++17", "-w", *includes, *sources, *linking, "-o", folder / "generate", text=program + stubs)
    return folder / "generate"


def _copy_with_byte_vocabulary(source: Path, target: Path) -> None:
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    size = len(reader.fields["tokenizer.ggml.tokens"].data)
    writer = gguf.GGUFWriter(target, architecture)
    for name, field in reader.fields.items():
        if name == f"{architecture}.context_length":
            writer.add_context_length(_TRAINED_LENGTH)
        elif not name.startswith(("GGUF.", "tokenizer.", "general.architecture")) and field.contents() != []:
            writer.add_key_value(name, field.contents(), field.types[0], field.types[-1])
    add_vocabulary(writer, [f"<unused{index}>" for index in range(size - vocabulary_size())])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
