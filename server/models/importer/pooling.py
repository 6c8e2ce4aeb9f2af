"""How an embedding model makes one vector of a text's, by the files that sentence-transformers saves."""

from pathlib import Path

from gguf import PoolingType

from slotwise.server.models.importer.checkpoint import MODULES, POOLING, read_json, read_json_list
from slotwise.server.models.importer.model import Unconvertible

_POOLINGS = {"mean": PoolingType.MEAN, "cls": PoolingType.CLS, "lasttoken": PoolingType.LAST}
_OLDER_POOLING_NAMES = {"mean_tokens": "mean", "cls_token": "cls"}


def pooling_of(folder: Path) -> PoolingType:
    """What sentence-transformers does after the encoder. Normalising is up to each request."""
    pooling = PoolingType.NONE
    for module in read_json_list(folder / MODULES):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling" and f"{module['path']}/config.json" == POOLING:
            settings = read_json(folder / POOLING)
            modes = [key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True and "mode_" in key]
            mode = settings.get("pooling_mode") or " and ".join(_OLDER_POOLING_NAMES.get(m, m) for m in modes)
            if mode not in _POOLINGS:
                raise Unconvertible(f"its pooling is {mode}, not mean, cls or lasttoken")
            pooling = _POOLINGS[mode]
        elif kind not in ("Transformer", "Normalize"):
            raise Unconvertible(f"it has a {kind} module after its encoder")
    return pooling
