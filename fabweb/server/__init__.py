"""The processes of a running installation, and what supervises them."""
