"""What stands behind library.py: a loaded model whose tasks can be called from any thread or event loop."""
