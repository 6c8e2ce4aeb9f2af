"""Several models behind one address: the catalogue, a child process for each, eviction and forwarding."""
