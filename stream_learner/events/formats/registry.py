"""The formats, in the order in which they are asked. The first that accepts some events reads them."""

from stream_learner.events.formats.base import Format
from stream_learner.events.formats.json_records import JsonRecords
from stream_learner.events.formats.tables import DataFrame, Matrix

FORMATS: list[type[Format]] = [DataFrame, Matrix, JsonRecords]  # the last accepts any iterable
