"""Several models behind one address, and a model that sleeps."""

from dataclasses import dataclass

from slotwise.server.flags.spec import comma_list, integer, one_of, option, switch


def _sleep_seconds(text: str) -> int:
    if (seconds := integer(-1)(text)) == 0:
        raise ValueError("expected at least 1, or -1 for never")
    return seconds


# fmt: off
@dataclass(frozen=True)
class RouterFlags:
    """Several models"""

    models_dir: str = option("--models-dir DIR", str, "",
        "serve every model in this folder, each under its file's or subfolder's name", "MODELS_DIR", kw_only=True)
    models_preset: str = option("--models-preset FILE", str, "",
        "serve the models of this INI file, each with flags of its own", "MODELS_PRESET", kw_only=True)
    models_max: int = option("--models-max N", integer(0), 4,
        "models that may be loaded or asleep at once; 0 is no limit", "MODELS_MAX", kw_only=True)
    models_autoload: bool = switch("--models-autoload | --no-models-autoload", True,
        "load a model when a request names it", "MODELS_AUTOLOAD", kw_only=True)
    models_memory_margin: int = option("--models-memory-margin MIB", integer(0), 0,
        "unload idle models so that this much stays free in RAM and on each GPU; 0 is off",
        "MODELS_MEMORY_MARGIN", kw_only=True)
    models_wait: int = option("--models-wait SECONDS", integer(1), 120,
        "how long a request waits for busy models to make room for its own; then it gets 503",
        "MODELS_WAIT", kw_only=True)
    models_allow: tuple[str, ...] = option("--models-allow ACTIONS",
        lambda text: tuple(map(one_of("download", "delete"), comma_list(text))), (),
        "what requests may do in the Hugging Face cache: download, delete, or both, separated by a comma",
        "MODELS_ALLOW", adds=True, kw_only=True)
    sleep_idle_seconds: int = option("--sleep-idle-seconds SECONDS", _sleep_seconds, -1,
        "free a model's memory after this long without a request, and load it again for the next; -1 is never",
        kw_only=True)
