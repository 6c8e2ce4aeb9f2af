"""Models trained to decide: a few readouts, and a table of how each type differs."""
