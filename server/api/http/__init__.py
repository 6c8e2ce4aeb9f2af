"""What every route needs of HTTP: access, bodies, errors, event streams and metrics."""
