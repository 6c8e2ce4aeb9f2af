"""The flags, one file to a section of the help. Spellings, variables and defaults are llama-server's."""
