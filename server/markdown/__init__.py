"""Markdown for the web UI. It imports nothing of the server, so a worker process starts quickly."""
