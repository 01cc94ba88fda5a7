"""What the gateway can be told. The upstream's address and all keys come from the environment."""

import os
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

# A mistyped key is an error, and no error quotes a value, which might be the secret.
STRICT = ConfigDict(extra="forbid", hide_input_in_errors=True, allow_inf_nan=False)
LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")


class Tier(BaseModel):
    """A model, and perhaps a cap on its answers, under the name that the upstream knows."""

    model_config = STRICT

    model: str
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)  # for OpenAI's newer models

    @property
    def cap(self) -> dict[str, int]:
        return self.model_dump(include=set(LENGTH_FIELDS), exclude_none=True)

    @model_validator(mode="after")
    def one_cap(self) -> Self:
        if len(self.cap) > 1:
            raise ValueError("Give a tier max_tokens or max_completion_tokens, not both")
        return self


class Settings(BaseModel):
    model_config = STRICT

    base_url: str = Field(default_factory=lambda: os.environ.get("UPSTREAM_BASE_URL", ""))
    api_key: SecretStr = Field(
        default_factory=lambda: SecretStr(os.environ.get("UPSTREAM_API_KEY", ""))
    )
    caller_keys: list[SecretStr] = Field(
        default_factory=lambda: _keys(os.environ.get("GATEWAY_API_KEYS", ""))
    )
    tiers: dict[str, Tier] = {
        "fast": Tier(model="small"),
        "balanced": Tier(model="medium"),
        "precise": Tier(model="large"),
    }
    default_tier: str = "balanced"
    fallbacks: dict[str, str] = {}  # from a model to the one that stands in for it

    # An answer that is not streamed is one long silence. OpenAI's SDK allows it 600 s too.
    timeout_s: float = Field(600, gt=0)  # the longest silence of the upstream
    deadline_s: float = Field(1200, gt=0)  # for all attempts and waits, until the answer begins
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

    @field_validator("caller_keys", mode="before")
    @classmethod
    def text_or_list(cls, given: Any) -> Any:
        return _keys(given) if isinstance(given, str) else given

    @model_validator(mode="after")
    def consistent(self) -> Self:
        address = urlsplit(self.base_url)
        if address.scheme not in ("http", "https") or not address.hostname or "@" in address.netloc:
            raise ValueError("Set UPSTREAM_BASE_URL to a URL such as http://127.0.0.1:8001/v1")
        if not _fits_a_header(self.api_key):
            raise ValueError("UPSTREAM_API_KEY must be printable ASCII, with no spaces")
        if not (self.caller_keys and all(self.caller_keys)):
            raise ValueError(
                "Set GATEWAY_API_KEYS to the keys that callers must send, separated by commas. "
                "To make one: python -c 'import secrets; print(secrets.token_urlsafe())'"
            )
        if not all(map(_fits_a_header, self.caller_keys)):
            raise ValueError("Each key in GATEWAY_API_KEYS must be printable ASCII, with no spaces")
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


def _keys(text: str) -> list[SecretStr]:
    return [SecretStr(key.strip()) for key in text.split(",") if key.strip()]


def _fits_a_header(secret: SecretStr) -> bool:
    key = secret.get_secret_value()
    return key.isascii() and key.isprintable() and " " not in key
