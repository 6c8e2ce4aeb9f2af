"""A checkpoint's tensors, each to be claimed once, so that none is missed and none left over."""

from collections.abc import Mapping

from slotwise.server.models.importer.model import Tensor, Unconvertible
from slotwise.server.models.importer.safetensors import StoredTensor

Shape = tuple[int, ...]


class Weights:
    def __init__(self, stored: Mapping[str, StoredTensor]) -> None:
        self._left = dict(stored)

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def take(self, name: str, shape: Shape) -> StoredTensor:
        if not (source := self._left.pop(name, None)):
            raise Unconvertible(f"its weights lack {name}")
        if source.shape != shape:
            raise Unconvertible(f"{name} has shape {source.shape}, but config.json implies {shape}")
        return source

    def layer(
        self, theirs: str, ours: str, shape: Shape, *, sensitive: bool = False, exact: bool = False
    ) -> list[Tensor]:
        """A weight and its bias, unchanged but for their names."""
        return [
            Tensor(f"{ours}.weight", shape, self.take(f"{theirs}.weight", shape).read, sensitive, exact),
            Tensor(f"{ours}.bias", shape[:1], self.take(f"{theirs}.bias", shape[:1]).read),
        ]

    def finish(self, family: str) -> None:
        if self._left:
            raise Unconvertible(f"it has a tensor that {family} does not, {min(self._left)}")
