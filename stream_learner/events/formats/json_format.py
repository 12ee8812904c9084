"""The JSON format."""

import json
from collections.abc import Mapping
from typing import Any

from stream_learner.events.formats.base import Format
from stream_learner.events.rejections import TOO_DEEP, Unreadable


class Json(Format):
    """A JSON object in UTF-8, read with the standard `json`, which also takes Python's NaN and Infinity."""

    def accepts(self, record: bytes) -> bool:
        return True

    def parse(self, record: bytes | str) -> Mapping[str, Any]:
        try:
            event = json.loads(record if isinstance(record, str) else str(record, "utf-8-sig"))
        except UnicodeDecodeError:
            raise Unreadable("not_utf8", "not valid UTF-8") from None
        except RecursionError:
            raise Unreadable("too_deep", TOO_DEEP) from None
        except ValueError as error:
            raise Unreadable("not_json", f"not valid JSON: {error}") from None
        if not isinstance(event, dict):
            raise Unreadable("not_object", "not a JSON object")
        return event
