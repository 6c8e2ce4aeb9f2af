"""The memory that settings need, and shrinking -c and -ngl until it is at hand."""
