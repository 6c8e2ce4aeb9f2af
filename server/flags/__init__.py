"""One table of flags, from which the parser, the environment variables and the help all come."""
