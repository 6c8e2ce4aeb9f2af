"""Text, JSON and HTTP around the scheduler."""
