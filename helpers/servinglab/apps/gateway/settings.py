"""What the gateway can be told. The upstream's address and key come from the environment."""

import os
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

# A mistyped key is an error, and no error quotes a value, which might be the secret.
STRICT = ConfigDict(extra="forbid", hide_input_in_errors=True, allow_inf_nan=False)


class Tier(BaseModel):
    model_config = STRICT

    model: str
    max_tokens: int = Field(256, ge=1)  # unless the caller says otherwise


class Settings(BaseModel):
    model_config = STRICT

    base_url: str = Field(default_factory=lambda: os.environ.get("UPSTREAM_BASE_URL", ""))
    api_key: SecretStr = Field(
        default_factory=lambda: SecretStr(os.environ.get("UPSTREAM_API_KEY", ""))
    )
    tiers: dict[str, Tier] = {
        "fast": Tier(model="small", max_tokens=16),
        "balanced": Tier(model="medium", max_tokens=64),
        "precise": Tier(model="large", max_tokens=256),
    }
    default_tier: str = "balanced"
    fallbacks: dict[str, str] = {}  # from a model to the one that stands in for it

    timeout_s: float = Field(60, gt=0)  # for one attempt, or one pause in a stream
    deadline_s: float = Field(120, gt=0)  # for all attempts and waits, up to the first byte
    attempts: int = Field(3, ge=1, le=10)  # for each model
    backoff_s: float = Field(0.25, ge=0)

    redis_url: SecretStr = Field(default_factory=lambda: SecretStr(os.environ.get("REDIS_URL", "")))
    cache_ttl_s: int = Field(3600, ge=1)
    batch_concurrency: int = Field(8, ge=1)
    cors_origins: list[str] = []

    @property
    def models(self) -> list[str]:
        """The names that a caller may ask for."""
        return list(dict.fromkeys(tier.model for tier in self.tiers.values()))

    @model_validator(mode="after")
    def consistent(self) -> Self:
        address = urlsplit(self.base_url)
        if address.scheme not in ("http", "https") or not address.hostname or "@" in address.netloc:
            raise ValueError("Set UPSTREAM_BASE_URL to a URL such as http://127.0.0.1:8001/v1")
        key = self.api_key.get_secret_value()
        if not (key.isascii() and key.isprintable()) or " " in key:
            raise ValueError("UPSTREAM_API_KEY must be printable ASCII, with no spaces")
        if self.default_tier not in self.tiers:
            raise ValueError(f"default_tier must be one of {list(self.tiers)}")
        if not self.fallbacks.keys() <= set(self.models):
            raise ValueError(f"fallbacks must start from these models: {self.models}")
        names = [*self.models, *self.fallbacks.values()]
        if not all(name.isascii() and name.isprintable() and name.strip() for name in names):
            raise ValueError("A model's name goes into a header, so it must be printable ASCII")
        if "*" in self.cors_origins:
            raise ValueError("cors_origins must name each origin: '*' would admit every website")
        return self
