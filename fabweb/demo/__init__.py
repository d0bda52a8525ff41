"""A real job with a straggler, on SSH nodes that fabweb starts on loopback."""
