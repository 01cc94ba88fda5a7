"""The arithmetic of weights, cache and blocks. Needs no server package."""
