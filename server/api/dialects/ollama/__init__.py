"""Ollama's API. A router describes models with `cards`, `facts` and `wire`, so those need no engine."""
