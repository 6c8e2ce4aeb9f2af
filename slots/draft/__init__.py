"""Guesses at the next tokens, for the model to check in one step."""
