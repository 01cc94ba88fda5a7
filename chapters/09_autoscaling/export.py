"""The project that `servinglab export` makes of this chapter: a model that scales itself."""

from servinglab.export.project import Project

PROJECT = Project(
    templates=["ray"],
    sources=["apps/sentiment.py"],
    packages=["ray[serve]", "torch", "transformers"],
    needs_torch=True,
)
