"""Tables in CSV and JSON Lines files. The terminal's modes and the web UI all read them with `reading.read_table`."""
