import datetime
import decimal
import json
import math
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import streams
from harness.streams import snapshot
from stream_learner import DataError, Pipeline
from stream_learner.core import limits
from tests.events import reference

FEATURES = {"number": ["n", "o.n"], "category": ["c", "o.p.c"], "text": ["t"], "bits": 8}
DECODER = streams.pipeline(features=FEATURES).decoder
SPELLINGS = st.sampled_from(
    ["", "NA", "3.5", " 7 ", "7.0", "-0.0", "v1.0", "007", "TRUE", "nan", "1_0", "Ünï çödé 東京"]
)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(-(2**70), 2**70)
    | st.floats()
    | st.text(max_size=40)
    | SPELLINGS
)
VALUES = SCALARS | SCALARS | st.lists(SCALARS, max_size=20) | st.dictionaries(st.text(max_size=2), SCALARS, max_size=2)
NUMBERS = st.floats() | st.integers() | SPELLINGS | VALUES
INNER = st.fixed_dictionaries(
    {}, optional={"x": VALUES, "n": NUMBERS, "p": st.fixed_dictionaries({"c": VALUES}) | SCALARS}
)
EVENTS = st.fixed_dictionaries(
    {},
    optional={"n": NUMBERS, "o.n": NUMBERS, "o": INNER | VALUES}
    | dict.fromkeys(["c", "t", "y", "id", "other"], VALUES),
)


def decoded(events):
    results = []
    for batch in DECODER.decode(events):
        starts, hashes, counts, _ = batch.columns.tokens
        runs = [dict(zip(hashes[a:b].tolist(), counts[a:b].tolist(), strict=True)) for a, b in pairwise(starts)]
        numbers = [[None if math.isnan(value) else value for value in row] for row in batch.columns.numbers.tolist()]
        accepted = iter([(row, runs[3 * index : 3 * index + 3]) for index, row in enumerate(numbers)])
        size = len(numbers) + len(batch.rejections)
        results += [None if index in batch.rejections else next(accepted) for index in range(size)]
    return results


@settings(max_examples=300)
@given(st.lists(EVENTS, max_size=6), st.booleans())
def test_the_fast_path_agrees_with_plain_python(events, escaped):
    records = [json.dumps(event, ensure_ascii=escaped).encode() for event in events]
    expected = [reference.decode(record, FEATURES) for record in records]
    assert decoded(records) == expected
    assert decoded(events) == expected


@st.composite
def mangled(draw):
    record = json.dumps(draw(EVENTS)).encode()
    at = draw(st.integers(0, len(record)))
    return record[:at] + draw(st.binary(max_size=3)) + record[at + draw(st.integers(0, 3)) :]


@settings(max_examples=200)
@given(st.lists(st.binary(max_size=30) | mangled() | st.none(), max_size=8))
def test_any_bytes_give_a_prediction_or_a_rejection(records):
    model = streams.pipeline(features=FEATURES, models=streams.ALL_MODELS)
    results = list(map(json.loads, model.learn(records).to_json_lines().splitlines()))
    assert len(results) == len(records)
    assert all("error" in result or 0 <= result["score"] <= 1 for result in results)


@given(st.lists(EVENTS, max_size=12), st.lists(st.integers(0, 12), max_size=3), st.booleans())
def test_batches_and_reloads_never_matter(tmp_path_factory, events, cuts, reload):
    label, models = (
        {"field": "y", "task": "multiclass"},
        {"main": {"kind": "naive_bayes"}, "k": {"kind": "kmeans", "k": 2}},
    )
    whole, parts = (streams.pipeline(features=FEATURES, label=label, models=models) for _ in range(2))
    lines, path = b"", tmp_path_factory.getbasetemp() / "half-way.model"
    for first, end in pairwise([0, *sorted(cuts), 12]):
        lines += parts.learn(events[first:end]).to_json_lines()
        if reload:
            parts.save(path)
            parts = Pipeline.load(path)
    assert lines == whole.learn(events).to_json_lines()
    assert snapshot(parts) == snapshot(whole)


@pytest.mark.parametrize(
    ("field", "same"),
    [
        ("n", [3.5, "3.5", " 3.5 ", np.float32(3.5), decimal.Decimal("3.5")]),
        ("n", [None, "", "NA", "n/a", math.nan, math.inf, pd.NA]),
        ("c", [7, 7.0, "7", "7.0", np.int8(7), [7, "7"], {7}]),
        ("c", [True, "true", "TRUE"]),
        ("c", [2**64 - 1, str(2**64 - 1)]),
        ("c", [-(10**30), str(-(10**30))]),
        ("c", [None, "", math.nan, []]),
        ("c", ["NA", ["NA"]]),
        ("t", ["NA", "na", ["NA"]]),
        ("c", [datetime.date(2024, 2, 1), "2024-02-01"]),
        ("t", ["Red, red SHOES!", "red red shoes", ["red red", "shoes"]]),
    ],
)
def test_spellings_of_one_value_are_the_same(field, same):
    first, *others = decoded([{field: value} for value in same])
    assert first is not None
    assert others == [first] * len(others)


def test_categories_are_opaque():
    values = [7, "007", -1, 0, 262144, 2**63, 2**63 + 1, "a b", "a:b", "a|b", '"', "é", "e", "🙂", "A", "a", None, "NA"]
    assert len({str(runs) for _, runs in decoded([{"c": value} for value in values])}) == len(values)


def test_a_key_with_dots_wins_over_nesting():
    assert [row[1] for row, _ in decoded([{"o.n": 1, "o": {"n": 2}}, {"o": {"n": 2}}, {"o": 3}])] == [1, 2, None]


@pytest.mark.parametrize(
    ("record", "reason", "field"),
    [
        (b'{"a": "abc"}', "bad_value", "a"),
        (b'{"a": [1]}', "bad_value", "a"),
        (b'{"site": {"k": 1}}', "bad_value", "site"),
        (b'{"query": [["x"]]}', "bad_value", "query"),
        (b"hello", "not_json", None),
        (b"", "not_json", None),
        (b"{}{}", "not_json", None),
        (b"[1]", "not_object", None),
        (b'{"unused": "\xff"}', "not_utf8", None),
        (b'{"site": "\\ud800"}', "not_utf8", None),
        (b'{"unused":' + b"[" * 10_000 + b"]" * 10_000 + b"}", "too_deep", None),
        (b'{"query": "' + b"x" * limits.RECORD_BYTES + b'"}', "too_large", None),
        (None, "tombstone", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_record_is_rejected_alone(record, reason, field):
    good = streams.records(streams.events(40))
    clean, model = (streams.pipeline(models=streams.ALL_MODELS) for _ in range(2))
    results = model.learn([*good[:20], record, *good[20:]])
    records = results.to_dicts()
    assert (results.rejections[20].reason, results.rejections[20].field) == (reason, field)
    assert list(records.pop(20)) == ["error"]
    assert records == clean.learn(good).to_dicts()
    assert snapshot(model) == snapshot(clean)


def test_missing_and_cut_values_are_counted_by_field():
    events = [
        {},
        {"a": "NA", "b": 1, "query": "x " * limits.TOKENS_PER_FIELD},
        {"site": list(range(100_000)), "query": "x " * 500_000},
    ]
    results = streams.pipeline().learn(events)
    assert results.missing.tolist() == [3, 2, 3, 2, 1]
    assert results.cut.tolist() == [0, 0, 0, 1, 1]


TABLES = {
    "pandas": pd.DataFrame,
    "pandas with other types": lambda rows: pd.DataFrame(rows).astype(
        {"site": "category", "a": "Float64", "query": object}
    ),
    "polars": pl.DataFrame,
    "polars with other types": lambda rows: pl.DataFrame(rows).cast({"site": pl.UInt64, "y": pl.Categorical}),
    "arrow in chunks": lambda rows: pa.concat_tables(
        [pa.Table.from_pylist(rows).slice(0, 9), pa.Table.from_pylist(rows).slice(9)]
    ),
    "record batch": pa.RecordBatch.from_pylist,
    "text": lambda rows: map(json.dumps, rows),
    "bytes": streams.records,
}


@pytest.mark.parametrize("form", TABLES)
def test_every_form_gives_the_same_model(form, monkeypatch):
    monkeypatch.setattr("stream_learner.events.formats.base._MOST_ROWS_PER_BATCH", 4096)
    events = streams.events(4500)
    for index in range(5, 4500, 13):
        events[index][("a", "site", "query", "y")[index % 4]] = None
    expected, model = (streams.pipeline(models=streams.ALL_MODELS) for _ in range(2))
    assert model.learn(TABLES[form](events)).to_dicts() == expected.learn(events).to_dicts()
    assert snapshot(model) == snapshot(expected)


def test_tables_may_nest_and_mix():
    rows = [
        {"n": 1.0, "c": ["x", "y"], "t": "a", "o": {"n": 2, "p": {"c": "z"}}},
        {"n": None, "c": [], "t": None, "o": None},
    ]
    assert decoded(pa.Table.from_pylist(rows)) == decoded(pd.DataFrame(rows)) == decoded(rows)
    mixed = [row | {"n": value} for row, value in zip(rows, (1, "abc"), strict=True)]
    assert decoded(pd.DataFrame(mixed)) == [decoded(rows)[0], None]


def test_mistaken_input_is_explained():
    with pytest.raises(DataError, match=r"no column 'site' \(did you mean 'sites'"):
        streams.pipeline().learn(pd.DataFrame(streams.events(3)).rename(columns={"site": "sites"}))
    with pytest.raises(DataError, match="learn_one"):
        streams.pipeline().learn({"a": 1})


def test_less_usual_columns_are_read():
    stamps = pd.to_datetime(["2024-01-01", "2024-01-02"], utc=True)
    columns = [
        pd.arrays.SparseArray([0, 1]),
        pd.Categorical([1, "a"]),
        pd.cut([1, 9], 2),
        stamps,
        list(stamps.to_pydatetime()),
    ]
    for column in columns:
        frame = pd.DataFrame({"n": 1, "c": column, "t": "", "o": None, "id": list(stamps)})
        for events in (frame, frame.to_dict("records")):
            first, second = decoded(events)
            assert None is not first != second
            assert len(streams.pipeline(features=FEATURES).learn(events).to_json_lines().splitlines()) == 2
    records = ['{"n": 1}', '{"n": 2}']
    assert decoded(pd.Series(records)) == decoded(pl.Series(records)) == decoded(pa.array(records)) == decoded(records)
    assert decoded(
        pl.DataFrame({"n": [1], "c": "", "t": "", "o": None, "x": pl.Series([1], dtype=pl.Int128)})
    ) == decoded(records[:1])


def test_a_name_that_ends_in_a_dot_is_a_field_of_its_own():
    results = streams.pipeline(features={"category": ["No", "No."]}).learn([{"No": list(range(120))}])
    assert results.missing.tolist() == [0, 1]


def test_learning_and_predicting_do_not_read_the_time():
    model = Pipeline.from_config({"name": "t", "features": {"number": ["n"]}, "label": {"field": "y", "time": "at"}})
    event = {"n": 1, "y": True, "at": "\ud800"}  # half a surrogate pair, which cannot be packed
    assert "prediction" in model.learn_one(event)
    assert not model.learn([event]).rejections
    assert not model.predict([event]).rejections
    (batch,) = model.config.decoder(time="at").decode([event | {"at": 1_700_000_000}])
    assert batch.times().tolist() == [1_700_000_000_000]
