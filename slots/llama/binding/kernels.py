"""Chooses between the engine's CPU kernels and ours."""

from dataclasses import dataclass
from itertools import count, takewhile

from slotwise.slots.llama.binding import shim
from slotwise.slots.llama.binding.native import EngineError

ENGINE = "engine"


def instruction_sets() -> list[str]:
    """Those that we have kernels for and this processor runs, quickest first."""
    if not (library := shim.library()):
        return []
    return [name.decode() for name in takewhile(bool, map(library.slotwise_instruction_set, count()))]


@dataclass(frozen=True, slots=True)
class Kernels:
    name: str = ENGINE  # or an instruction set

    @classmethod
    def choose(cls, wanted: str) -> "Kernels":
        usable = [*instruction_sets(), ENGINE]
        if wanted != "auto" and wanted not in usable:
            raise EngineError(f"--kernels {wanted} cannot run here; these can: {', '.join(usable)}")
        return cls(usable[0] if wanted == "auto" else wanted)

    @property
    def has_matrices(self) -> bool:
        return self.name != ENGINE and bool(shim.library().slotwise_has_matrices(self.name.encode()))

    def select(self, packs_weights: bool = False, locks_memory: bool = False) -> None:
        """Use them for this thread's attention, and with `packs_weights` for the matrices of models that it loads."""
        if library := shim.library():
            name = self.name.encode()
            library.slotwise_select(name if packs_weights else None, name, locks_memory)
