"""Loads the C++ library of slots/kernels, which holds our kernels and every call to the engine's private interfaces."""

import ctypes
import logging
from functools import cache
from importlib.util import find_spec
from typing import Any

from slotwise.slots.llama.binding.native import lib

log = logging.getLogger("slotwise")

MODULE = "slotwise.slots.kernels.library"
_REMEDY = "With a C++ compiler present, install slotwise again, adding pip's --force-reinstall --no-deps --no-cache-dir"

_pointer, _text, _int, _bool = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int32, ctypes.c_bool
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "install": (_text,),
    "instruction_set": (_text, _int),
    "has_matrices": (_bool, _text),
    "select": (None, _text, _text, _bool),
    "context_memory": (None, _pointer, _pointer),
    "shared_caches": (None, _pointer, _pointer),
    "projector_memory": (None, _pointer, _text, _pointer, _pointer),
    "most_image_tokens": (_int, _pointer, _text, _pointer),
    "set_decision_order": (_bool, _pointer, _int, _int),
    "set_decision_group": (_bool, _pointer, _int, _int),
    "decision_label": (_text, _pointer, ctypes.c_uint32),
}


@cache
def library() -> Any:
    """None, after one warning, if it cannot be used. The first call must come before the first model loads."""
    try:
        return _load()
    except (OSError, AttributeError) as error:
        log.warning("slotwise's kernels cannot be used (%s), so the engine's slower ones run. %s", error, _REMEDY)
        return None


def _load() -> Any:
    spec = find_spec(MODULE)
    if not (spec and spec.origin):
        raise OSError("they were not compiled")
    ctypes.CDLL(lib._lib._name, ctypes.RTLD_GLOBAL)  # so that the dynamic linker finds the engine's functions
    loaded = ctypes.PyDLL(spec.origin)  # its calls are too short to drop the GIL for
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, f"slotwise_{name}")
        function.restype, function.argtypes = result, arguments
    if problem := loaded.slotwise_install():
        raise OSError(problem.decode())
    return loaded
