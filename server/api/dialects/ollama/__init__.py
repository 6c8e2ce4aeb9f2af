"""Ollama's API. The router imports `wire` and `cards`, so those two and this file must not import the engine."""
