"""Safetensors to GGUF, without torch. The server itself imports only this file and checkpoint.py."""

WEIGHT_TYPES = ("q8_0", "f16", "bf16", "q4_0", "f32")

# In a converted cross-encoder: add this to a token's id to get the same token in the second text of a pair.
SECOND_SEGMENT_KEY = "slotwise.second_segment_offset"
