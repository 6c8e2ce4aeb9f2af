"""The binding, with its log routed to ours and a second handle for calls too short to drop the GIL for."""

import contextlib
import ctypes
import logging
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llama_cpp.llama_cpp as binding

# The binding's annotations describe ctypes values too loosely to check against.
lib: Any = binding

log = logging.getLogger("slotwise.engine")

_GGML_WARNING, _GGML_ERROR, _GGML_CONTINUED = 3, 4, 5
_errors: deque[str] = deque(maxlen=8)
_warnings: deque[str] = deque(maxlen=32)
# These follow from how slotwise sets up a context, and say nothing about the user's flags.
_EXPECTED = re.compile("model default pooling_type|full-size SWA cache|training context overflow|has unused tensor")

# Winning the GIL back after a call can take far longer than a short call itself.
_holding_gil = ctypes.PyDLL(lib._lib._name)


class EngineError(Exception):
    """llama.cpp refused a file or a setting."""


def quick(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the engine that keeps the GIL while it runs."""
    function = _holding_gil[name]
    function.restype, function.argtypes = result, arguments
    return function


def take_error(about: str = "") -> str:
    """The first error that the engine logged since the last call, which is the one that names the cause.

    With `about`, the first that holds that text, or nothing.
    """
    message = next((line for line in list(_errors) if about in line), "" if about else "the engine gave no reason")
    _errors.clear()
    return " ".join(message.split())


def take_warnings() -> list[str]:
    """The engine's latest warnings, and errors that it carried on after, such as a GPU driver that did not start."""
    lines = list(dict.fromkeys(_warnings))
    _warnings.clear()
    return lines


@contextlib.contextmanager
def exiting_on_abort(path: Path) -> Iterator[None]:
    """The engine asserts much about a file. No exception can leave a failed assertion, but a plain exit can."""

    def leave(message: bytes) -> None:
        cause = re.sub(r"^\S+:\d+: ", "", " ".join(message.decode(errors="replace").split()))
        print(f"slotwise: cannot load {path}: the engine refuses it with these flags: {cause}", file=sys.stderr)
        sys.stderr.flush()
        os._exit(1)

    on_abort = quick("ggml_set_abort_callback", ctypes.c_void_p, ctypes.c_void_p)
    callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(leave)
    previous = on_abort(callback)
    try:
        yield
    finally:
        on_abort(previous)


def _on_log(level: int, text: bytes, _: object) -> None:
    if level == _GGML_CONTINUED:
        return
    line = text.decode(errors="replace").strip()
    if level == _GGML_ERROR or "Bad metadata override" in line:  # the engine would carry on without the override
        _errors.append(line)  # reported by whoever made the failing call
    warns = level in (_GGML_WARNING, _GGML_ERROR)
    if line:
        log.log(logging.INFO if warns else logging.DEBUG, "%s", line)
        if warns and not _EXPECTED.search(line):
            _warnings.append(line)


def _load_cpu_backend() -> None:
    """A portable engine has a CPU library for each generation of processor, and must be told where they are.

    The one in use is made global, with its OpenMP, so that our kernels and slots/threads.py find their functions.
    """
    cpu_backend = quick("ggml_backend_reg_by_name", ctypes.c_void_p, ctypes.c_char_p)
    if not cpu_backend(b"CPU"):
        quick("ggml_backend_load_all_from_path", None, ctypes.c_char_p)(bytes(Path(lib._lib._name).parent))
    found = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the path of the library that holds an address
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(cpu_backend(b"CPU")), found)
    if path := found[0]:
        ctypes.CDLL(os.fsdecode(path), ctypes.RTLD_GLOBAL)


_log_callback = lib.llama_log_callback(_on_log)  # the engine keeps only a pointer to it
lib.llama_log_set(_log_callback, None)
_load_cpu_backend()
lib.llama_backend_init()


def load_mtmd() -> Any:
    """The image library, which only a server with a projector pays for."""
    import llama_cpp.mtmd_cpp as mtmd

    mtmd.mtmd_helper_log_set(_log_callback, ctypes.c_void_p())
    return mtmd


def has_gpu() -> bool:
    return bool(lib.llama_supports_gpu_offload())
