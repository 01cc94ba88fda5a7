"""What gets served. Each file imports nothing else of ours, so it can be copied out."""
