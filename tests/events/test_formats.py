"""A format is chosen for each record, so batches make no difference."""

import json
from urllib.parse import parse_qsl, urlencode

import pytest

from harness import streams
from stream_learner.events.formats import records
from stream_learner.events.formats.base import Format
from stream_learner.events.rejections import Unreadable


class Query(Format):
    def accepts(self, record):
        return record.startswith(b"?")

    def parse(self, record):
        try:
            return dict(parse_qsl(record[1:].decode(), strict_parsing=True))
        except ValueError:
            raise Unreadable("bad_row", "not a query") from None


@pytest.mark.parametrize("size", [1, 7, 100])
def test_records_of_two_formats_give_what_json_gives_and_a_bad_one_is_rejected_alone(monkeypatch, size):
    monkeypatch.setattr(records, "FORMATS", [Query(), *records.FORMATS])
    events, model = streams.events(60), streams.pipeline()
    expected = streams.pipeline().learn(events).to_dicts()
    mixed = [(f"?{urlencode(event)}" if at % 3 else json.dumps(event)).encode() for at, event in enumerate(events)]
    mixed.insert(5, b"?broken")
    expected.insert(5, {"error": "not a query"})
    assert [one for first in range(0, 61, size) for one in model.learn(mixed[first:][:size]).to_dicts()] == expected
    assert model.predict_one(mixed[1]) == model.predict_one(events[1])
