"""Keeps a reply within a grammar and a reasoning budget."""
