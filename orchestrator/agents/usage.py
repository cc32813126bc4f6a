"""Adding up tokens, and pricing them for the CLIs that report no cost."""

import math
from typing import NamedTuple

from orchestrator.jobs.models import Usage

# Providers charge more for a long request. A sum of requests is priced in parts of this size.
_SHORT_REQUEST_TOKENS = 100_000


class Tokens(NamedTuple):
    """Token counts. `input` includes `cached`, and `output` includes reasoning."""

    input: int = 0
    cached: int = 0
    output: int = 0

    def plus(self, other: "Tokens") -> "Tokens":
        return Tokens(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def minus(self, other: "Tokens") -> "Tokens":
        return Tokens(*(max(0, mine - theirs) for mine, theirs in zip(self, other, strict=True)))

    def as_usage(self) -> Usage | None:
        usage = Usage(
            input_tokens=self.input, cached_input_tokens=self.cached, output_tokens=self.output
        )
        return usage if any(self) else None


def price(model: str, tokens: Tokens, service_tier: str = "") -> float | None:
    """Return the list price of one request in dollars, or None if it can't be worked out."""
    try:
        import genai_prices  # only on need, since its table takes 9 MiB

        usage = genai_prices.Usage(
            input_tokens=tokens.input,
            cache_read_tokens=min(tokens.cached, tokens.input),
            output_tokens=tokens.output,
        )
        context = {"service_tier": service_tier} if service_tier else None
        return float(genai_prices.calc_price(usage, model, price_context=context).total_price)
    except Exception:  # an unknown cost must not fail the job
        return None


class UsageMeter:
    def __init__(self) -> None:
        self.tokens = Tokens()
        self.service_tier = ""
        self._cost: float | None = 0.0

    def add(self, model: str | None, tokens: Tokens, *, one_request: bool) -> None:
        if not any(tokens):
            return
        self.tokens = self.tokens.plus(tokens)
        parts = 1 if one_request else max(1, math.ceil(tokens.input / _SHORT_REQUEST_TOKENS))
        # With one request unpriced, the sum is unknown.
        if self._cost is not None:
            part = Tokens(*(count // parts for count in tokens))
            each = price(model, part, self.service_tier) if model else None
            self._cost = None if each is None else self._cost + each * parts

    @property
    def cost(self) -> float | None:
        return self._cost if any(self.tokens) else None
