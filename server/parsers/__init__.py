"""Takes a reply apart into reasoning, text and tool calls, as it streams."""
