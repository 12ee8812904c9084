"""Choosing `features.bits` from the number of distinct categories and words in a file."""

import math

import numpy as np

from stream_learner.core import limits
from stream_learner.core.errors import ConfigError
from stream_learner.events.decoder import Decoder
from stream_learner.events.files.event_file import EventFile
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.pipeline import Pipeline

_TARGET_LOAD = 0.3
_CLASSES_PER_SLOT = 4  # in the default model


def _distinct_tokens(config: ModelConfig, file: EventFile) -> float:
    """Estimate their number from how much of the largest table they fill (linear counting; Whang et al., 1990)."""
    features = config.features.model_copy(update={"number": ()})
    if not features.fields:
        return 0
    decoder = Decoder(features, id=config.id)
    is_taken = np.zeros(1 << limits.BITS, np.bool_)
    for chunk in file.chunks(every_column=True):
        for batch in decoder.decode(chunk):
            tokens = batch.columns.tokens
            is_taken[tokens.hashes[: tokens.starts[-1]] % len(is_taken)] = True
    return -len(is_taken) * math.log1p(-int(np.count_nonzero(is_taken)) / (len(is_taken) + 1))


def _fits(config: ModelConfig, bits: int) -> bool:
    try:
        Pipeline(config.model_copy(update={"features": config.features.model_copy(update={"bits": bits})}))
    except (ConfigError, MemoryError):
        return False
    return True


def suitable_bits(config: ModelConfig, file: EventFile) -> int | None:
    """Return enough bits for the whole file, as far as the models can take them, or None to keep the present number."""
    classes = len(config.label.classes or ()) if config.label else 0
    slots_per_token = max(math.ceil(classes / _CLASSES_PER_SLOT), 1)
    slots = slots_per_token * _distinct_tokens(config, file) / -math.log1p(-_TARGET_LOAD)
    wanted = min(math.ceil(math.log2(max(slots, 1))), limits.BITS)
    return next((bits for bits in range(wanted, config.features.bits, -1) if _fits(config, bits)), None)
