"""List prices. The table would cost each running job 9 MiB, so a process of its own reads it.

That process runs this file as a script, which therefore imports nothing of ours.
"""

import json
import subprocess
import sys
from functools import lru_cache
from typing import NamedTuple


class Tier(NamedTuple):
    """Dollars for a request of over `start` input tokens, and for each of its tokens."""

    start: int
    request: float
    fresh: float
    cached: float
    output: float


def price(model: str, sent: int, cached: int, output: int) -> float | None:
    """Of one request. `sent` includes `cached`."""
    tier = max((each for each in _tiers(model) if each.start < max(sent, 1)), default=None)
    if tier is None:
        return None
    cached = min(cached, sent)
    return tier.request + (sent - cached) * tier.fresh + cached * tier.cached + output * tier.output


@lru_cache(maxsize=64)
def _tiers(model: str) -> list[Tier]:
    command, name = [sys.executable, "-P", __file__], json.dumps(model).encode()
    found = subprocess.run(command, input=name, capture_output=True, cwd="/", check=True)
    return [Tier(*each) for each in json.loads(found.stdout)]


def read_table(model: str) -> list[Tier]:
    """Within a tier, the price is linear, so a few samples give its rates."""
    from genai_prices import Usage, calc_price
    from genai_prices.types import TieredPrices

    def tier(start: int) -> Tier:
        base, fresh, cached, output = (
            calc_price(
                Usage(input_tokens=start + more, cache_read_tokens=read, output_tokens=out), model
            ).total_price
            for more, read, out in [(1, 0, 0), (2, 0, 0), (2, 1, 0), (1, 0, 1)]
        )
        request = base - (start + 1) * (fresh - base)
        return Tier(start, *map(float, (request, fresh - base, cached - base, output - base)))

    try:
        rates = vars(calc_price(Usage(input_tokens=1), model).model_price).values()
    except LookupError:
        return []
    starts = {each.start for rate in rates if isinstance(rate, TieredPrices) for each in rate.tiers}
    return [tier(start) for start in {0, *starts}]


if __name__ == "__main__":
    json.dump(read_table(json.load(sys.stdin)), sys.stdout)
