"""One for each API that clients speak. Each turns requests into tasks, and results into its wire format."""
