"""HTTP dialects: each parses a request, calls a task and frames its events."""
