"""What is in the KV pool, who holds it, and what goes first."""
