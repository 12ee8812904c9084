# OLD NAME
from typing import Any

from stream_learner.offline.fitting.prequential import prequential
from stream_learner.offline.sources.chunks import Chunk


def learn_stale(pipeline: Any, chunks: Any, staleness: int) -> Any:
    return (predictions for predictions, _ in prequential(pipeline, [Chunk(*chunk) for chunk in chunks], staleness))
