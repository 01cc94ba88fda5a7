"""Turning chapter sources into notebooks, and running them."""
