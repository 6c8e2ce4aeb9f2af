"""Runs one step of the scheduler: the context, the batch, images and the draft model."""
