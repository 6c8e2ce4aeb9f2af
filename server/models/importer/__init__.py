"""Safetensors to GGUF, without torch. The server itself imports only this file and checkpoint.py."""

WEIGHT_TYPES = ("q8_0", "f16", "bf16", "q4_0", "f32")
