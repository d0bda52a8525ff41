"""Is it the fabric? The decision tree and the evidence chain, over typed measurements."""
