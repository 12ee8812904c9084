"""Reading and decoding a file's next chunks while the present one is learned, on other cores."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from stream_learner.config import ModelConfig
from stream_learner.events.decoder import Decoded, Decoder
from stream_learner.fitting.sources import Chunk

Item = TypeVar("Item")
_END: Any = object()


def ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, each made in another thread while the one before it is in use."""
    remaining = iter(items)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, remaining, _END)
        while (item := coming.result()) is not _END:
            coming = thread.submit(next, remaining, _END)
            yield item


def decoded_ahead(config: ModelConfig, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    decoder = Decoder(config)
    return ahead(Chunk(Decoded(decoder.decode(events)), labels) for events, labels in ahead(chunks))
