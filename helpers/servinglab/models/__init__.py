"""Getting a model ready for Triton: its file, its config and its folder."""
