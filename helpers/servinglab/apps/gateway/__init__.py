"""One door to any OpenAI-compatible server: keys, tiers, timeouts, retries, fallback and a cache.

GATEWAY_API_KEYS=KEY,KEY UPSTREAM_BASE_URL=http://127.0.0.1:8001/v1 serve run gateway:build
"""

from .deployment import Gateway, build
from .settings import Settings, Tier

__all__ = ["Gateway", "Settings", "Tier", "build"]
