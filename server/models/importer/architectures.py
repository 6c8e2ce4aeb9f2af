"""The architectures that can be converted. A new one is a file with a Model, and a line here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.models.importer.bert import Bert
from slotwise.server.models.importer.checkpoint import CONFIG, Json, read_json
from slotwise.server.models.importer.idefics3 import Idefics3, Idefics3Projector
from slotwise.server.models.importer.llama import Llama
from slotwise.server.models.importer.model import Model, Unconvertible

ARCHITECTURES: dict[str, Callable[[Path, Json], Model]] = {
    "LlamaForCausalLM": Llama,
    "MistralForCausalLM": Llama,
    "BertModel": Bert,
    "BertForMaskedLM": Bert,
    "BertForSequenceClassification": Bert,
    "Idefics3ForConditionalGeneration": Idefics3,
}
PROJECTORS: dict[str, Callable[[Path, Json], Model]] = {"Idefics3ForConditionalGeneration": Idefics3Projector}


def open_model(folder: Path, name: str, projector: bool = False) -> Model:
    known = PROJECTORS if projector else ARCHITECTURES
    config = read_json(folder / CONFIG)
    with refusing(name):
        architecture = (config.get("architectures") or [config.get("model_type", "not given")])[0]
        if architecture not in known:
            raise Unconvertible(f"its architecture is {architecture}, not one of {', '.join(known)}")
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
    raise StartupError(f"cannot convert {name}: {reason}; pass a GGUF of this model to -m or -hf")
