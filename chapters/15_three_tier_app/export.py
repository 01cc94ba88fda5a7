"""The project that `servinglab export` makes of this chapter: a page, an API and Triton."""

from servinglab.export.project import Project
from servinglab.pretrained import pretrained_repository

PROJECT = Project(
    templates=["triton"],
    sources=["apps/three_tier"],
    packages=[
        *("altair", "argon2-cffi", "fastapi", "httpx", "openai", "pillow", "pillow-heif"),
        *("prometheus-client", "pydantic-settings", "python-multipart", "streamlit", "tokenizers"),
        *("tritonclient[grpc]", "uvicorn"),
    ],
    generate=lambda folder: pretrained_repository(folder / "models"),
)
