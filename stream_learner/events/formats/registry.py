"""The formats, in the order in which they are asked. The first that accepts a record parses it."""

from stream_learner.events.formats.base import Format
from stream_learner.events.formats.json_format import Json

FORMATS: list[Format] = [Json()]  # it accepts any record, so it stays last
