"""What each exported project is made of. Its own files are in `deploy/projects/`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Project:
    templates: tuple[str, ...]  # folders that come before the chapter's own
    sources: tuple[str, ...]  # files and folders of this package, copied as they are
    packages: tuple[str, ...]  # with their dependencies, from the profile's pinned list
    needs_torch: bool = False


_RAY = ("servers/patches/ray_node.py", "servers/patches/ray_loopback.py")
_TRITON = ("apps/triton_backend.py", "servers/triton/triton_private.py")
_WEB = (
    *("altair", "argon2-cffi", "fastapi", "httpx", "openai", "pillow", "pillow-heif"),
    *("prometheus-client", "pydantic-settings", "python-multipart", "streamlit", "tokenizers"),
    "uvicorn",
)

PROJECTS = {
    "tuning_vllm": Project((), (), ("vllm",), needs_torch=True),
    "vllm_behind_serve": Project(
        ("ray",), (*_RAY, "apps/vllm_chat.py"), ("vllm", "ray[serve]"), needs_torch=True
    ),
    "autoscaling": Project(
        ("ray",),
        (*_RAY, "apps/sentiment.py"),
        ("ray[serve]", "torch", "transformers"),
        needs_torch=True,
    ),
    "resilience": Project(("ray",), (*_RAY, "apps/gateway"), ("ray[serve]", "httpx", "redis")),
    "dynamic_batching": Project(("triton",), _TRITON, ()),
    "three_tier_app": Project(
        ("triton",), (*_TRITON, "apps/three_tier"), (*_WEB, "tritonclient[grpc]")
    ),
}
