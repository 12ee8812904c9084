"""Reading and decoding a file's next chunks while the present one is learned, on other cores."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from stream_learner.events.decoder import Decoded
from stream_learner.offline.sources.chunks import Chunk
from stream_learner.pipeline.config import ModelConfig

Item = TypeVar("Item")
_END: Any = object()
_CELLS_PER_CHUNK = 1 << 22


def prefetch(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the same items, each made in another thread while the one before it is in use."""
    remaining = iter(items)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, remaining, _END)
        while (item := coming.result()) is not _END:
            coming = thread.submit(next, remaining, _END)
            yield item


def prefetch_decoded(config: ModelConfig, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Yield the same events, decoded. With many fields a short record grows a lot, so fewer are held at once."""
    decoder = config.decoder()
    most = _CELLS_PER_CHUNK // len(config.features.fields)
    parts = (chunk.between(first, first + most) for chunk in prefetch(chunks) for first in range(0, chunk.size, most))
    return prefetch(part._replace(events=Decoded(list(decoder.decode(part.events)))) for part in parts)
