"""Load generation and its statistics. Needs no server package."""
