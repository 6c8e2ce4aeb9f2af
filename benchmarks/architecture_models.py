"""Small random models of every architecture that the engine knows, written by the engine's own test program."""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

import gguf

from slotwise.server.models.cache import cache_dir
from slotwise.slots.llama.binding.native import lib
from tests.tiny_models import add_vocabulary, vocabulary_size

_SPREAD = 0.3  # of the weights: at the generator's default, another prompt barely moves the probabilities
# What to append to statements of the generator, so that its models take bytes and longer prompts.
_LARGER = {
    "uint32_t n_vocab = 128;": f"n_vocab = {vocabulary_size()};",
    "ms.add_kv(LLM_KV_CONTEXT_LENGTH,            n_ctx);": "ms.add_kv(LLM_KV_CONTEXT_LENGTH, uint32_t(4096));",
}
# The same, so that they get one more layer, which is an MTP head.
_WITH_HEAD = {
    "n_layer = std::max(n_layer, n_layer_min);": "n_layer++;",
    "ms.add_kv(LLM_KV_BLOCK_COUNT,               n_layer);": "ms.add_kv(LLM_KV_NEXTN_PREDICT_LAYERS, uint32_t(1));",
    "model_params.split_mode = split_mode;": "model_params.load_mtp = true;",
}


def generate(architectures: Collection[str] = (), heads: bool = False) -> list[Path]:
    """The models of these architectures, or of all. They are kept in the user's cache."""
    source = Path(_output(sys.executable, Path(__file__).parents[1] / "scripts" / "engine.py", "source"))
    recipe = repr((source, sorted(architectures), heads, Path(__file__).read_text()))
    folder = cache_dir() / "architectures" / hashlib.sha256(recipe.encode()).hexdigest()[:12]
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            raw, done = Path(scratch, "raw"), Path(scratch, "done")
            raw.mkdir()
            done.mkdir()
            chosen = ["-a", f"^({'|'.join(architectures)})$"] if architectures else []
            _output(_generator(source, Path(scratch), heads), "-o", raw, "-s", 1, "-d", _SPREAD, *chosen)
            for path in raw.iterdir():
                _copy_with_byte_vocabulary(path, done / f"{path.stem}{'-MTP' * heads}.gguf", heads)
            done.rename(folder)
    return sorted(folder.iterdir())


def _output(*command: object, text: str | None = None) -> str:
    result = subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout.strip()


def _generator(source: Path, folder: Path, heads: bool) -> Path:
    """Link it with the installed engine. Of llama.cpp's common library, writing models needs only the log."""
    program = (source / "tests" / "test-llama-archs.cpp").read_text()
    additions = _LARGER | (_WITH_HEAD if heads else {})
    for statement, addition in additions.items():
        assert statement in program
        program = program.replace(statement, statement + addition, 1)
    libraries = Path(lib._lib._name).parent
    includes = [f"-I{source / name}" for name in ("tests", "common", "include", "ggml/include", "vendor")]
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries},--unresolved-symbols=ignore-all,-z,lazy"]
    linking += ["-lllama", "-lggml", "-lggml-base", "-no-pie"]
    sources = [source / "common" / "log.cpp", "-xc++", "-"]
    stubs = "\nvoid common_init() {}\nbool tty_can_use_colors() { return false; }\n"
    _output("c++", "-std=c++17", "-w", *includes, *sources, *linking, "-o", folder / "generate", text=program + stubs)
    return folder / "generate"


def _copy_with_byte_vocabulary(source: Path, target: Path, heads: bool) -> None:
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    layers = reader.fields[f"{architecture}.block_count"].contents()
    size = len(reader.fields["tokenizer.ggml.tokens"].data)
    writer = gguf.GGUFWriter(target, architecture)
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "tokenizer.", "general.architecture")) and field.contents() != []:
            value = field.contents()
            if heads and isinstance(value, list) and len(value) == layers - 1:  # the engine saves none for a head
                value.append(0 if name.endswith("recurrent_layers") else max(value))
            writer.add_key_value(name, value, field.types[0], field.types[-1])
    add_vocabulary(writer, [f"<unused{index}>" for index in range(size - vocabulary_size())])
    for tensor in reader.tensors:
        # The generator writes optional scales too. In a head, they keep the file from loading without it.
        if heads and tensor.name.startswith(f"blk.{layers - 1}.") and tensor.name.endswith("scale"):
            continue
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
