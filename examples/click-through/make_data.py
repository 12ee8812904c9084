"""Writes a day of made-up impressions and their clicks, the first half as history and the second as live traffic."""

import json
import time
from pathlib import Path

import numpy as np

SIZE, DAY = 120_000, 86_400
random = np.random.default_rng(0)
times = time.time() - DAY - 3600 + np.linspace(0, DAY, SIZE)
price, position = random.lognormal(3, 0.8, SIZE).round(2), random.integers(1, 9, SIZE)
site, country = random.integers(20, size=SIZE), random.integers(6, size=SIZE)
clicked = random.logistic(size=SIZE) < random.normal(0, 1, (20, 6))[site, country] - np.log(price) - 0.4 * position

columns = {"id": np.arange(SIZE), "time": times, "price": price, "position": position, "site": site, "country": country}
impressions = [
    dict(zip(columns, row, strict=True)) for row in zip(*map(np.ndarray.tolist, columns.values()), strict=True)
]
clicks = [
    {"id": row["id"], "time": row["time"] + random.exponential(240), "clicked": True}
    for row, c in zip(impressions, clicked, strict=True)
    if c
]
clicks.sort(key=lambda click: click["time"])

for name, rows in (("impressions", impressions), ("clicks", clicks)):
    for period, is_live in (("past", False), ("live", True)):
        lines = [json.dumps(row) + "\n" for row in rows if (row["time"] >= times[SIZE // 2]) == is_live]
        Path(f"{period}-{name}.jsonl").write_text("".join(lines))
