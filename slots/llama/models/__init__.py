"""A loaded model and its vocabulary."""
