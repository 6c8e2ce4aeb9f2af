"""From a path or a hub name to a GGUF file on this machine."""
