"""`publish` from a pipe that stays open."""

import gzip
import json
import subprocess

import pytest

from harness import streams
from harness.rig import COMMAND, wait_for

CONFIG = streams.config(features={"text": ["note"]}) | {"id": "order.id"}
PORTIONS = {
    "json": [b'{"order": {"id": 7}, "note": "a"}\n{"order.id"', b': "NA", "note": "b\\nc"}\n', b'{"note": "d"}'],
    "csv": [b'Orders\n\norder.id;note\n7;a\nNA;"b\n', b'c"\n', b";d"],
}


def published(rig):
    return [(message.key(), json.loads(message.value())["note"]) for message in rig.read(rig.deployment.events)]


@pytest.mark.parametrize("form", PORTIONS)
def test_events_are_sent_as_they_come_keyed_by_a_dotted_id(form, rig):
    rig.configure(CONFIG)
    rig.create_topic()
    expected = [(b"7", "a"), (b"NA", "b\nc"), (None, "d")]
    with subprocess.Popen([*COMMAND, "publish", rig.path, "-"], stdin=subprocess.PIPE, bufsize=0) as process:
        for count, portion in enumerate(PORTIONS[form][:-1], 1):
            process.stdin.write(portion)
            wait_for(lambda count=count: published(rig) == expected[:count])
        process.stdin.write(PORTIONS[form][-1])
    assert (process.returncode, published(rig)) == (0, expected)


def test_what_has_no_lines_is_read_whole_and_a_redirected_file_is_checked_first(rig, tmp_path):
    rig.configure(CONFIG)
    rig.create_topic()
    command, lines = [*COMMAND, "publish", rig.path, "-"], b'{"note": "a"}\n' * 200_000
    (tmp_path / "a.jsonl").write_bytes(lines + json.dumps({"note": "x" * 2_000_000}).encode())
    with (tmp_path / "a.jsonl").open("rb") as file:
        assert subprocess.run(command, stdin=file, check=False).returncode == 1
    subprocess.run(command, input=gzip.compress(b'{"note": "b"}\n'), check=True)
    assert published(rig) == [(None, "b")]
