"""A seeded, synthetic stream of ad impressions, in which what people click on keeps changing."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
import numpy as np

CONFIG: dict[str, Any] = {
    "name": "demo",
    "features": {"number": ["price", "position"], "category": ["site", "user.country"], "text": ["query"]},
    "label": {
        "field": "clicked",
        "topic": "demo.clicks",
        "wait": "2s",
        "grace": "0.5s",
        "missing": False,
        "prior": 0.2,
    },
    "models": {"main": {"kind": "logistic"}, "bayes": {"kind": "naive_bayes"}, "segments": {"kind": "kmeans", "k": 8}},
}
_SITES = ["news", "sport", "weather", "recipes", "travel", "games", "music", "finance"]
_COUNTRIES = ["BR", "DE", "FR", "IN", "JP", "US"]
_WORDS = "cheap best red running winter used shoes flights phone laptop hotel jacket bike camera sofa tickets".split()  # noqa: SIM905


def impressions(
    seed: int = 0, chunk: int = 200, chunks_a_concept: int = 150
) -> Iterator[tuple[list[bytes], list[bytes]]]:
    """Yield endless chunks of JSON events, each with its clicks. Tastes are drawn again for each concept."""
    random = np.random.default_rng(seed)
    country_taste = random.normal(0, 0.6, len(_COUNTRIES))
    for number in count():
        if number % chunks_a_concept == 0:
            site_taste, word_taste = random.normal(0, 1, len(_SITES)), random.normal(0, 0.8, len(_WORDS))
        price, position = random.lognormal(3, 0.8, chunk).round(2), random.integers(1, 9, chunk)
        site, country = random.integers(len(_SITES), size=chunk), random.integers(len(_COUNTRIES), size=chunk)
        words = random.integers(len(_WORDS), size=(chunk, 2))
        tastes = site_taste[site] + country_taste[country] + word_taste[words].sum(axis=1)
        clicked = random.logistic(size=chunk) < 2 + tastes - 0.8 * np.log(price) - 0.3 * position
        events = [
            msgspec.json.encode(
                {
                    "id": f"e{number * chunk + index}",
                    "price": float(price[index]),
                    "position": int(position[index]),
                    "site": _SITES[site[index]],
                    "user": {"country": _COUNTRIES[country[index]]},
                    "query": " ".join(_WORDS[word] for word in words[index]),
                }
            )
            for index in range(chunk)
        ]
        yield events, [b'{"id":"e%d","clicked":true}' % (number * chunk + index) for index in np.flatnonzero(clicked)]
