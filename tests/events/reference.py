"""The rules for an event's values, in plain Python, to check the kernels against."""

import json
import math
import re
import unicodedata
from collections import Counter

from stream_learner.core.hashing import SEED

MASK = 2**64 - 1


class Rejected(Exception):
    pass


def hashed(state, units):
    for unit in units:
        state = (state ^ unit) * 0x100000001B3 & MASK
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & MASK
    state = (state ^ state >> 27) * 0x94D049BB133111EB & MASK
    return state ^ state >> 31


def find(event, field):
    first, _, rest = field.partition(".")
    if event.get(field) is not None or not rest:
        return event.get(field)
    return find(event[first], rest) if isinstance(event.get(first), dict) else None


def number(value):
    if isinstance(value, str):
        word = value.strip().lower()
        if word in ("", "na", "n/a", "#n/a", "null", "none", "?"):
            return None
        value = {"true": 1, "false": 0}.get(word, "refused" if "_" in word else value.replace("\N{MINUS SIGN}", "-"))
    try:
        value = math.nan if value is None else float(str(value) if type(value) is int else value)
    except (TypeError, ValueError):
        raise Rejected from None
    return max(-1e100, min(1e100, value)) if math.isfinite(value) else None


def texts(value):
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, list | dict):
            raise Rejected
        if isinstance(item, float) and math.isfinite(item):
            yield str(int(item)) if item == int(item) else repr(item)
        elif not isinstance(item, float) and item not in (None, ""):
            yield str(item)


def category(text):
    return text.lower() if text.lower() in ("true", "false") else re.sub(r"\A(-?[0-9]+)\.0+\Z", r"\1", text)


def words(text):
    spaced = ""
    for letter in text:
        in_word = (unicodedata.category(letter)[0] in "LMN" or letter == "_") and not "\ufe00" <= letter <= "\ufe0f"
        alone = (in_word and "\u3400" <= letter < "\ua000") or letter >= "\U00020000"
        spaced += f" {letter} " if alone else letter.lower()[0] if in_word else " "
    return list(filter(None, spaced.split(" ")))


def decode(record, features):
    """The numbers, and each other field's token counts; None for a record that is rejected."""
    try:
        event = json.loads(record.decode("utf-8-sig"))
        if not isinstance(event, dict):
            return None
        runs = []
        for field in features["category"] + features["text"]:
            seed, found = hashed(SEED, field.encode()), list(texts(find(event, field)))
            if field in features["category"]:
                run = {hashed(seed, category(text).encode()): 1 for text in found}
            else:
                run = Counter(hashed(seed, map(ord, word)) for text in found for word in words(text))
            runs.append(dict(run) or {hashed(seed, []): 0})
        return [number(find(event, field)) for field in features["number"]], runs
    except (ValueError, Rejected):
        return None
