"""A small true cluster: OpenSSH servers as nodes and, for root, a network namespace for each."""
