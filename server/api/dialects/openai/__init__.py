"""OpenAI chat and text completions."""
