"""All that touches a remote machine."""
