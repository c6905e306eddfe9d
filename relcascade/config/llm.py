"""Settings for the prompted LLM that `relcascade bootstrap` asks for grades."""

from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from relcascade.section import Section


class Llm(Section):
    base_url: str
    model: str = Field(min_length=1)
    # There is no default, so that one provider's key is never sent to another's server.
    api_key_env: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    guidelines: str = Field("", max_length=100_000)
    max_total_tokens: PositiveInt = 5_000_000
    concurrency: int = Field(8, ge=1, le=256)
    retries: NonNegativeInt = 6
    timeout_seconds: PositiveFloat = 120
    request: dict[str, Any] | None = None

    @field_validator("base_url")
    @classmethod
    def _is_a_plain_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
            raise ValueError("give an address such as http://127.0.0.1:8000/v1, and put any key in api_key_env")
        return url

    @field_validator("request")
    @classmethod
    def _limits_the_answer(cls, request: dict[str, Any]) -> dict[str, Any]:
        if not answer_limit(request):
            raise ValueError("include max_tokens or max_completion_tokens, or max_total_tokens could not hold")
        return request


def answer_limit(request: dict[str, Any]) -> int:
    limit = request.get("max_completion_tokens") or request.get("max_tokens")
    return limit if isinstance(limit, int) and limit > 0 else 0
