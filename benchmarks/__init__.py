"""Measurements of speed, memory and quality. None of them is a test."""
