"""JSON schemas, tool parameters and GBNF, written as grammars for llguidance."""
