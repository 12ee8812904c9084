"""The checkpoint format: named arrays and a JSON header as safetensors parts, in a checksummed Zstandard frame.

A base holds a whole model. A delta has the same form, but of each table only the rows that changed
since its parent. docs/checkpoints.md is the specification.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
import zstandard

from stream_learner.checkpoints import upgrade
from stream_learner.checkpoints.position import Position
from stream_learner.config.base import ClassName
from stream_learner.core import hashing, limits
from stream_learner.core.errors import CheckpointError
from stream_learner.core.jit import Array
from stream_learner.core.state import State, Table

FORMAT_VERSION = 2
MAGIC = b"STRMLRNR"
_LARGEST = 2 * limits.MODEL_BYTES  # rows are stored with their indices
_HEADER = "header"
_PART_BYTES = 4 << 20  # of each array: safetensors holds the GIL while it copies
Clocks: TypeAlias = dict[str, int]  # where each table stood at some moment, from which a delta starts


class Header(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a checkpoint holds beside its arrays."""

    format_version: int
    hash_function: str
    hash_seed: int
    config: dict[str, Any]
    classes: list[ClassName]
    champion: str = msgspec.field(name="answering")
    is_delta: bool
    version: int
    position: Position
    state_versions: dict[str, int] = {}  # of the models whose `Learner.state_version` is not 1


class _Versioned(msgspec.Struct):
    format_version: int


@dataclass(frozen=True)
class Checkpoint:
    """A base or a delta in memory. It shares nothing with the pipeline that it came from."""

    header: Header
    arrays: dict[str, Array]

    def upgraded(self, state: State) -> dict[str, Array]:
        """Return the arrays in the present format, for writing into `state`."""
        is_format_1 = self.header.format_version == 1
        return upgrade.from_format_1(self.arrays, flatten(state, None)) if is_format_1 else self.arrays

    def encode(self) -> bytes:
        _require_finite(self.arrays)
        parts = _parts(self.arrays | {_HEADER: np.frombuffer(msgspec.json.encode(self.header), np.uint8)})
        body = b"".join(piece for part in parts for piece in (len(part).to_bytes(8, "little"), part))
        return b"".join((MAGIC, zstandard.ZstdCompressor(level=-1, write_checksum=True).compress(body)))


def write_into(state: State, arrays: dict[str, Array]) -> None:
    """Undo `flatten`. Every shape and index is checked first, because kernels check none."""
    sizes = {name: len(value.rows) for name, value in state.items() if isinstance(value, Table)}
    _check(arrays, flatten(state, None), sizes)
    for name, value in state.items():
        if isinstance(value, Table):
            index = arrays[f"{name}/index"]
            value.rows[index], value.stamps[index] = arrays[f"{name}/rows"], arrays[f"{name}/stamps"]
            value.clock[:] = arrays[f"{name}/clock"]
        else:
            value[...] = arrays[name]


def _check(arrays: dict[str, Array], expected: dict[str, Array], table_sizes: dict[str, int]) -> None:
    if expected.keys() != arrays.keys():
        raise CheckpointError("its arrays are not those of its configuration")
    shapes = {name: array.shape for name, array in expected.items()}
    for table, size in table_sizes.items():
        index = arrays[f"{table}/index"]
        if index.size and not 0 <= index.min() <= index.max() < size:
            raise CheckpointError(f"a row of {table} lies outside the table")
        shapes |= {name: (index.size, *shapes[name][1:]) for name in _row_arrays(table)}
    for name, array in arrays.items():
        if (array.shape, array.dtype) != (shapes[name], expected[name].dtype):
            raise CheckpointError(f"{name} has the wrong shape or type")


def _row_arrays(table: str) -> tuple[str, ...]:
    return f"{table}/index", f"{table}/rows", f"{table}/stamps"


def flatten(state: State, since: Clocks | None) -> dict[str, Array]:
    """Copy the state as flat arrays. Tables give their rows that changed after `since`, or with None no rows."""
    arrays: dict[str, Array] = {}
    for name, value in state.items():
        if isinstance(value, Table):
            index = np.zeros(0, np.int64) if since is None else value.changed_since(since.get(name, 0))
            arrays |= dict(zip(_row_arrays(name), (index, value.rows[index], value.stamps[index]), strict=True))
            arrays[f"{name}/clock"] = value.clock.copy()
        else:
            arrays[name] = value.copy()
    return arrays


def _require_finite(arrays: dict[str, Array]) -> None:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise CheckpointError(f"{name} holds a value that is not finite")


def _parts(arrays: dict[str, Array]) -> Iterator[bytes]:
    pieces = {
        name: np.array_split(array, 1 + array.nbytes // _PART_BYTES) if array.nbytes >= _PART_BYTES else [array]
        for name, array in arrays.items()
    }
    for index in range(max(map(len, pieces.values()))):
        yield safetensors.numpy.save({name: found[index] for name, found in pieces.items() if index < len(found)})


def _joined_parts(body: bytes) -> dict[str, Array]:
    pieces, at = defaultdict(list), 0
    while at < len(body):
        start, at = at + 8, at + 8 + int.from_bytes(body[at : at + 8], "little")
        for name, piece in safetensors.numpy.load(body[start:at]).items():
            pieces[name].append(piece)
    return {name: np.concatenate(found) if found[1:] else found[0] for name, found in pieces.items()}


def read(path: str | PathLike[str]) -> Checkpoint:
    """Read a model file, which holds one base."""
    with Path(path).open("rb") as file:
        _check_outline(file.peek(), Path(path).stat().st_size)
        return decode(file.read())


def _check_outline(start: bytes, size: int) -> None:
    """Refuse what cannot be a checkpoint, given only its first bytes and its size."""
    if not start.startswith(MAGIC):
        raise CheckpointError("it is not a stream-learner model")
    if size > _LARGEST:
        raise CheckpointError(f"it is larger than any model can be ({limits.MODEL_BYTES >> 30} GiB of state)")


def decode(data: bytes) -> Checkpoint:
    """Parse a checkpoint of any released format, or raise `CheckpointError`."""
    _check_outline(data, len(data))
    frame = memoryview(data)[len(MAGIC) :]
    try:
        parameters = zstandard.get_frame_parameters(frame)
        if not parameters.has_checksum or parameters.content_size > _LARGEST:
            raise CheckpointError("it is damaged: it claims no checksum, or a size past the limit")
        body = zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise CheckpointError(f"it is damaged or cut off ({error})") from None
    try:
        arrays = _joined_parts(body)
        text = arrays.pop(_HEADER).tobytes()
        if not 1 <= (found := msgspec.json.decode(text, type=_Versioned).format_version) <= FORMAT_VERSION:
            raise CheckpointError(
                f"it has format {found}, and this release reads 1 to {FORMAT_VERSION}: upgrade stream-learner"
            )
        header = msgspec.json.decode(text, type=Header)
    except (safetensors.SafetensorError, KeyError, ValueError, msgspec.DecodeError) as error:
        raise CheckpointError(f"it is malformed: {error}") from None
    if (header.hash_function, header.hash_seed) != (hashing.NAME, hashing.SEED):
        raise CheckpointError(f"it was made with an unknown hash function or seed ({header.hash_function})")
    _require_finite(arrays)
    return Checkpoint(header, arrays)
