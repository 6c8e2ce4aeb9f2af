"""The architectures that can be converted. A new one is a file with a Model, and a line here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from slotwise.server.errors import StartupError
from slotwise.server.models.importer.bert import Bert, XlmRoberta
from slotwise.server.models.importer.checkpoint import CONFIG, Json, read_json
from slotwise.server.models.importer.gemma3 import Gemma3
from slotwise.server.models.importer.gpt2 import Gpt2
from slotwise.server.models.importer.idefics3 import Idefics3, Idefics3Projector
from slotwise.server.models.importer.llama import Llama
from slotwise.server.models.importer.model import Model, Unconvertible
from slotwise.server.models.importer.phi3 import Phi3
from slotwise.server.models.importer.qwen import Qwen2, Qwen3

ARCHITECTURES: dict[str, Callable[[Path, Json], Model]] = {
    "LlamaForCausalLM": Llama,
    "MistralForCausalLM": Llama,
    "Qwen2ForCausalLM": Qwen2,
    "Qwen2Model": Qwen2,
    "Qwen3ForCausalLM": Qwen3,
    "Qwen3Model": Qwen3,
    "Gemma3ForCausalLM": Gemma3,
    "Gemma3ForConditionalGeneration": Gemma3,
    "Phi3ForCausalLM": Phi3,
    "GPT2LMHeadModel": Gpt2,
    "BertModel": Bert,
    "BertForMaskedLM": Bert,
    "BertForSequenceClassification": Bert,
    "XLMRobertaModel": XlmRoberta,
    "XLMRobertaForMaskedLM": XlmRoberta,
    "XLMRobertaForSequenceClassification": XlmRoberta,
    "Idefics3ForConditionalGeneration": Idefics3,
}
PROJECTORS: dict[str, Callable[[Path, Json], Model]] = {"Idefics3ForConditionalGeneration": Idefics3Projector}


def open_model(folder: Path, name: str, projector: bool = False) -> Model:
    known = PROJECTORS if projector else ARCHITECTURES
    config = read_json(folder / CONFIG)
    with refusing(name):
        architecture = (config.get("architectures") or [config.get("model_type", "not given")])[0]
        if architecture not in known:
            raise Unconvertible(f"its architecture is {architecture}, which the importer does not know")
        if config.get("quantization_config") or config.get("quantization"):
            raise Unconvertible("its weights are already quantised")
        return known[architecture](folder, config)


@contextmanager
def refusing(name: str) -> Iterator[None]:
    """Turn whatever a checkpoint's own files get wrong into one line."""
    try:
        yield
        return
    except Unconvertible as error:
        reason = str(error)
    except KeyError as error:
        reason = f"its JSON files lack {error}"
    except (TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError) as error:
        reason = f"its JSON files are malformed ({error})"
    search = f"https://huggingface.co/models?library=gguf&search={quote(name.rpartition('/')[2])}"
    raise StartupError(
        f"cannot convert {name}: {reason}; find a GGUF of it at {search} and pass that repository to -hf, "
        "or make one with llama.cpp's convert_hf_to_gguf.py and pass it to -m"
    )
