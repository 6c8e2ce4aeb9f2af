"""Which model to serve."""

from dataclasses import dataclass

from slotwise.server.flags.spec import comma_list, one_of, option, switch


# fmt: off
@dataclass(frozen=True)
class ModelFlags:
    """Model"""

    model: str = option("-m --model PATH", str, "", "a GGUF file or a safetensors folder", "MODEL")
    hf_repo: str = option("-hf -hfr --hf-repo REPO[:QUANT]", str, "",
        "a Hugging Face repository with GGUF or safetensors weights", "HF_REPO")
    hf_file: str = option("-hff --hf-file FILE", str, "", "the GGUF file to take from -hf", "HF_FILE")
    hf_token: str = option("-hft --hf-token TOKEN", str, "", "Hugging Face access token", "$HF_TOKEN")
    offline: bool = switch("--offline", False, "use only models that are already cached", "OFFLINE")
    weight_type: str = option("--weight-type TYPE", one_of("q8_0", "q4_0", "f16", "bf16", "f32"), "q8_0",
        "what safetensors weights are converted to: q8_0, q4_0, f16, bf16 or f32", "WEIGHT_TYPE")
    aliases: tuple[str, ...] = option("-a --alias NAMES", comma_list, (),
        "names for the model in the API, separated by commas", "ALIAS", adds=True)
