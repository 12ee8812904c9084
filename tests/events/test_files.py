import csv
import gzip
import io
import itertools
import json

import pandas as pd
import pytest

from harness import streams
from harness.streams import snapshot
from stream_learner import Pipeline
from stream_learner.events.files.rows import end_of_rows
from stream_learner.pipeline.config import load_config

FEATURES = {"number": ["a", "price.idx"], "category": ["site"], "text": ["query"]}
HEADER = ["a", "price.idx", "site", "query", "y"]
ROWS = [
    [round(e["a"], 4), None if i % 9 == 4 else round(e["b"], 2), f"00{e['site']}", f'{e["query"]}, "café"', e["y"]]
    for i, e in enumerate(streams.events(60))
]
EVENTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def table(rows=ROWS, header=HEADER, cell=lambda value: value, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *([*map(cell, row)] for row in rows)])
    return text.getvalue()


def decimal_comma(value):
    return str(value).replace(".", ",") if isinstance(value, float) else value


LINES = table().splitlines(keepends=True)
JSON_LINES = "".join(json.dumps(event) + "\n" for event in EVENTS)
FORMS = {
    "clean.csv": table(),
    "semicolon.csv": table(delimiter=";"),
    "tab.tsv": table(delimiter="\t"),
    "bar.txt": table(delimiter="|"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "decimal-comma.csv": table(cell=decimal_comma, delimiter=";"),
    "crlf.csv": table(lineterminator="\r\n"),
    "mark.csv": "\ufeff" + table(),
    "title.csv": "Clicks in March\n\n" + table(),
    "padded-title.csv": "Clicks in March,,,,\n,,,,\n" + table(),
    "empty-rows.csv": "".join(["\n", *LINES[:5], "\n", ",,,,\n", " \n", *LINES[5:], ",,,,\n\n"]),
    "header-case.csv": table(header=[" A", "Price.IDX ", "SITE", "Query", " Y "]),
    "spaced-header.csv": "".join(['a, "price.idx", "site", "query", "y"\n', *LINES[1:]]),
    "row-names.csv": table([[index, *row] for index, row in enumerate(ROWS)], ["", *HEADER]),
    "na.csv": table(cell=lambda value: "NA" if value is None else value),
    "rows-end-with-comma.csv": table([[*row, ""] for row in ROWS], lineterminator="\r\n"),
    "header-ends-with-comma.csv": table(header=[*HEADER, ""]),
    "title-and-last-tab.tsv": "Clicks in March\n\n" + table([[*row, ""] for row in ROWS], delimiter="\t"),
    "packed.csv.gz": gzip.compress(table().encode()),
    "lines.jsonl": JSON_LINES,
    "windows.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "lines.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "array.json": json.dumps(EVENTS, indent=2),
    "columns.parquet": pd.DataFrame(EVENTS).to_parquet(),
}


def write(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.fixture
def config(tmp_path):
    return write(tmp_path, "config.yaml", json.dumps(streams.config(features=FEATURES)))


@pytest.fixture(scope="module")
def expected():
    model = streams.pipeline(features=FEATURES)
    model.learn(EVENTS)
    return model


def lines_of(outcome):
    return list(map(json.loads, outcome.out.splitlines()))


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_clean_result(name, tmp_path, config, cli, expected):
    path, model = write(tmp_path, name, FORMS[name]), tmp_path / "model"
    report = json.loads(cli("train", config, path, "-o", model, "--json").out)
    assert (report["events"], report["rejected"], report["missing"]) == (60, 0, {"price.idx": 7})
    assert snapshot(Pipeline.load(model)) == snapshot(expected)
    assert lines_of(cli("predict", model, path)) == expected.predict(EVENTS).to_dicts()
    assert lines_of(cli("predict", model, path, "--reasons", 2)) == expected.predict(EVENTS, reasons=2).to_dicts()
    guessed = load_config(write(tmp_path, "guessed.yaml", cli("init", path, "--label", "y").out))
    assert [field.lower() for field in guessed.features.number] == FEATURES["number"]
    assert [field.lower() for field in guessed.features.fields] == HEADER[:4]
    assert guessed.label.classes == ("no", "yes")


def test_every_form_publishes_the_same_events(rig, tmp_path, cli, expected):
    rig.configure(streams.config(features=FEATURES))
    for name, content in FORMS.items():
        cli("publish", rig.path, write(tmp_path, name, content))
    published = [message.value() for message in rig.read(rig.deployment.events)]
    assert expected.predict(published).to_dicts() == expected.predict(EVENTS * len(FORMS)).to_dicts()


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (table().encode("cp1252"), "--encoding", ["--encoding", "cp1252"]),
        (table().encode("utf-16"), "--encoding", ["--encoding", "utf-16"]),
        (table(cell=decimal_comma), "--decimal", ["--decimal", ","]),
    ],
    ids=["cp1252", "utf-16", "commas for both"],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(content, message, options, tmp_path, config, cli, expected):
    path, model = write(tmp_path, "data.csv", content), tmp_path / "model"
    assert message in cli("train", config, path, "-o", model, fails=True)
    assert not model.exists()
    cli("train", config, path, "-o", model, *options)
    assert snapshot(Pipeline.load(model)) == snapshot(expected)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            table(header=["a", "price.index", "site", "query", "y"]),
            "no column 'price.idx' (did you mean 'price.index'?)",
        ),
        ("a.jsonl", JSON_LINES.replace('"site"', '"Site"'), "no field 'site' (did you mean 'Site'?)"),
        ("a.csv", table([[*row, 1] for row in ROWS], [*HEADER, "site"]), "two columns named 'site'"),
        ("a.csv", table([["1,234", *row[1:]] for row in ROWS], delimiter=";"), "thousands"),
        ("a.csv", LINES[0], "nothing was learned"),
        ("a.csv", table([[*row[:4], "maybe"] for row in ROWS]), "nothing was learned"),
        ("a.csv", LINES[0] + "1,2\n", "nothing was learned"),
        ("a.csv", "", "is empty"),
        ("a.csv.gz", FORMS["packed.csv.gz"][:-30], "cut off"),
        ("a.parquet", FORMS["columns.parquet"][:-30], "cut off"),
        ("a.xlsx", b"PK\x03\x04", "as CSV"),
        ("a.csv", (table() + "".join(LINES[1:]) * 200).encode() + b"1,2,\xe9,x,no\n", "--encoding"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_an_unusable_file_is_explained(name, content, message, tmp_path, config, cli):
    assert message in cli("train", config, write(tmp_path, name, content), fails=True)


@pytest.mark.parametrize("copies", [1, 2500])  # the second spans several of the reader's blocks
def test_a_bad_row_keeps_its_place_and_is_reported(copies, tmp_path, cli, expected):
    body = [
        "1,2\n",
        *LINES[1:11],
        "\n",
        "1,2,3,4,5,6\n",
        "abc,1,1,w,no\n",
        '1,1,1,"two\nlines",no\n',
        *LINES[11:],
        "1\n",
    ]
    expected.save(tmp_path / "model")
    outcome = cli("predict", tmp_path / "model", write(tmp_path, "a.csv", "".join([LINES[0], *body * copies])))
    assert ["error" in record for record in lines_of(outcome)] == [
        index in (0, 11, 12, 64) for index in range(65)
    ] * copies
    assert (
        f"rejected {copies:,} of {65 * copies:,} events: the row has 6 cells, not 5 (first at event 12)" in outcome.err
    )
    assert "field 'a': expected a number" in outcome.err


def test_a_file_without_a_header_has_numbered_columns(data, tmp_path, cli):
    cli("init", data / "ex2data1.txt", "--label", "column2", "-o", tmp_path / "c.yaml")
    assert json.loads(cli("train", tmp_path / "c.yaml", data / "ex2data1.txt", "--json").out)["events_learned"] == 100


def test_init_reads_kinds_and_classes(data, tmp_path, cli):
    def guess(path, *options):
        return load_config(write(tmp_path, "c.yaml", cli("init", path, *options).out))

    iris = guess(data / "iris.csv", "--label", "Species")
    assert (len(iris.features.fields), iris.label.classes) == (4, ("setosa", "versicolor", "virginica"))
    spam = guess(data / "sms_spam.csv", "--label", "label")
    assert (spam.features.text, spam.label.classes) == (("text",), ("ham", "spam"))
    events = [{"id": i, "user": {"zip": i % 7, "age": i % 50 + 0.5}, "tags": ["a"], "n: #x": i % 3} for i in range(99)]
    nested = guess(write(tmp_path, "n.jsonl", "\n".join(map(json.dumps, events))))
    assert (nested.features.number, nested.features.category) == (("user.age", "n: #x"), ("user.zip", "tags"))
    assert [model.kind for model in nested.models.values()] == ["kmeans"]


def test_commands_do_not_overwrite_their_inputs(tmp_path, config, cli):
    path = write(tmp_path, "a.csv", table())
    assert "overwritten" in cli("train", config, path, "-o", path, fails=True)
    assert "--force" in cli("init", path, "--label", "y", "-o", config, fails=True)
    assert "No such file" in cli("train", config, tmp_path / "absent.csv", fails=True)
    assert path.read_text() == table()


def test_staleness_predicts_from_an_older_model_and_learns_the_same(tmp_path, config, cli, expected):
    path, output = write(tmp_path, "a.csv", table()), tmp_path / "out.jsonl"
    cli("train", config, path, "-o", tmp_path / "model", "--staleness", 25, "--predictions", output)
    older = streams.pipeline(features=FEATURES)
    older.learn(EVENTS[:25])
    assert (
        list(map(json.loads, output.read_text().splitlines()))[25:50] == older.predict(EVENTS[25:50], "near").to_dicts()
    )
    assert snapshot(Pipeline.load(tmp_path / "model")) == snapshot(expected)


def test_inspect_keeps_users_text_from_driving_the_terminal(tmp_path, cli):
    model = streams.pipeline("naive_bayes", label={"field": "y", "task": "multiclass"})
    model.learn([{"y": "\x1b[2J[bold]"}, {"y": "b"}])
    model.save(tmp_path / "model")
    assert "\\u001b[2J[bold] 1" in cli("inspect", tmp_path / "model").out
    report = json.loads(cli("inspect", tmp_path / "model", "--json").out)
    assert (report["events_learned"], report["models"]["main"]["class_counts"]) == (2, {"\x1b[2J[bold]": 1, "b": 1})


def test_a_stray_quote_never_swallows_rows_silently(tmp_path, cli):
    config = write(tmp_path, "c.yaml", json.dumps(streams.config(features={"text": ["note"]})))
    for before in (100, 30_000):  # inside the sniffer's sample, and past it
        path = write(tmp_path, "a.csv", "y,note\n" + "no,fine\n" * before + 'yes,"Hello he said\n' + "no,fine\n" * 900)
        options = ["--quote", "none"] if before > 100 else []
        assert json.loads(cli("train", config, path, "--json", *options).out)["events"] == before + 901
    assert "--quote none" in cli("train", config, path, fails=True)


def test_small_files_keep_their_rows(tmp_path, cli):
    streams.pipeline(features={"text": ["note"]}).save(tmp_path / "model")
    for content, rejected in (
        ("y,note\n1,a\n0,b\n1,c,d\n", [0, 0, 1]),
        ("y,note\n" + "1,a,\n" * 200 + "1,c,d\n", [0] * 200 + [1]),
        ('note\na\n""\n\nb\n', [0] * 4),
        ('[{"note": "a"}]', [0]),
    ):
        records = lines_of(cli("predict", tmp_path / "model", write(tmp_path, "data", content)))
        assert ["error" in record for record in records] == rejected


def test_stale_predictions_miss_the_classes_that_they_did_not_know(tmp_path, cli):
    config = streams.config("naive_bayes", {"category": ["c"]}, {"field": "y", "task": "multiclass"})
    path = write(tmp_path, "a.csv", "c,y\n" + "a,a\nb,b\nc,c\n" * 1000)
    report = json.loads(
        cli("train", write(tmp_path, "c.yaml", json.dumps(config)), path, "--staleness", 1000, "--json").out
    )
    assert (report["bad_labels"], report["models"]["main"]["accuracy"]) == (0, pytest.approx(2 / 3))


def test_repetitive_parquet_text_and_a_long_row_give_the_clean_result(tmp_path, config, cli):
    words = " ".join(f"w{index}" for index in range(300))
    events = [event | {"query": None if at % 7 == 0 else words} for at, event in enumerate(EVENTS * 50)]
    expected = streams.pipeline(features=FEATURES)
    expected.learn(events)
    rows = [[*event.values(), "x" * 3_000_000 if at == 2000 else ""] for at, event in enumerate(events)]
    for name, content in {"a.parquet": pd.DataFrame(events).to_parquet(), "a.csv": table(rows, [*HEADER, "z"])}.items():
        path = write(tmp_path, name, content)
        cli("train", config, path, "-o", tmp_path / "model")
        assert snapshot(Pipeline.load(tmp_path / "model")) == snapshot(expected)
        assert json.loads(cli("train", config, path, "--shuffle", "--json").out)["events_learned"] == len(events)
        assert "query" in cli("init", path, "--label", "y").out


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_pipe_is_cut_only_after_a_whole_row(width):
    rows = [b'a,5" nail\r\n', b"\n", b'"x,\n""y""\n",\xe9\n', b'1;"2\n",3\n', b'""\n']
    data, ends = b"".join(rows), [0, *itertools.accumulate(map(len, rows))]
    for size in range(len(data) + 1):
        assert end_of_rows(data[:size], ",;", '"', width) == max(end for end in ends if end <= size)
