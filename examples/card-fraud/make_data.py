"""Writes 90 days of made-up card payments, and the chargebacks that followed days later."""

import csv
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

SIZE, DAYS = 100_000, 90
random, now = np.random.default_rng(0), datetime.now(UTC)
payments, chargebacks = [], []
for number, age in enumerate(np.linspace(DAYS, 0, SIZE)):
    at, amount, distance = now - timedelta(days=age), random.lognormal(3.5, 1), random.lognormal(2, 1.5)
    merchant, online = random.integers(50), random.random() < 0.3
    payments.append([f"p{number}", at.isoformat(), round(amount, 2), round(distance, 1), f"m{merchant}", online])
    risk = -13.8 + 1.1 * np.log(amount) + 0.9 * np.log(distance) + 2 * online + 3 * (merchant < 2)
    if random.logistic() < risk and (delay := random.uniform(1, 13)) < age:
        chargebacks.append([f"p{number}", (at + timedelta(days=delay)).isoformat(), "fraud"])

tables = {
    "payments.csv": [["payment", "at", "amount", "distance_km", "merchant", "online"], *payments],
    "chargebacks.csv": [["payment", "at", "outcome"], *sorted(chargebacks, key=lambda row: row[1])],
}
for name, rows in tables.items():
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
