"""Writing a first configuration for a file."""

import json
import re
from collections.abc import Callable
from typing import Any

from ruamel.yaml import YAML

from stream_learner.config.loading import validate
from stream_learner.core.errors import DataError
from stream_learner.events.files.event_file import EventFile
from stream_learner.events.values import as_text
from stream_learner.learners.registry import learner_class
from stream_learner.offline.guessing.schema import Schema, infer_schema
from stream_learner.offline.guessing.table_size import suitable_bits
from stream_learner.pipeline.config import Config
from stream_learner.tasks.binary import Binary
from stream_learner.tasks.registry import TASKS


def _quoted(value: Any) -> str:
    """Write a value as JSON, which any YAML reader takes as it is, without YAML's own line breaks."""
    return re.sub(r"[\x7f-\x9f\u2028\u2029]", lambda m: ascii(m[0])[1:-1], json.dumps(value, ensure_ascii=False))


def _as_yaml(name: str, schema: Schema, bits: int | None = None) -> str:
    lines = [f"name: {_quoted(name)}", "features:"]
    lines += [f"  {kind}: {_quoted(fields)}" for kind, fields in schema.features.items() if fields]
    lines += [f"  # Left out: {_quoted(field)} ({reason})" for field, reason in schema.left_out.items()]
    lines += [f"  bits: {bits}  # for the number of distinct values in the file"] if bits else []
    models = []
    if schema.label:
        task = TASKS[schema.label["task"]]
        lines += ["label:", *(f"  {key}: {_quoted(value)}" for key, value in schema.label.items())]
        lines[-1] += "  # negative first" if task is Binary else ""
        models.append(f"  main: {{kind: {task.default_kind}}}")
        if task.name in learner_class("naive_bayes").tasks:
            models.append("  bayes: {kind: naive_bayes}")
    lines += ["models:  # the first one answers", *models, "  segments: {kind: kmeans, k: 8}"]
    lines += ["kafka:", '  brokers: "localhost:9092"']
    lines += [f'  {topic}: "{name}.{topic}"' for topic in ("events", "predictions")]
    return "\n".join([*lines, 'redis: "redis://localhost:6379/0"', ""])


def guess_config(
    file: EventFile, name: str, label: str | None, warn: Callable[[list[str]], None] = lambda lines: None
) -> str:
    """Return the YAML text of a valid configuration for the file."""
    schema, name = infer_schema(file, label), name.strip("-")[:100] or "events"
    if not any(schema.features.values()):
        raise DataError(f"{file.name} has no field to learn from")
    content = YAML(typ="safe", pure=True).load(_as_yaml(name, schema))
    bits = suitable_bits(validate(Config, content, f"no configuration fits {file.name}"), file)
    if schema.label and "missing" in schema.label:
        found = f"only one class has a label: {label!r} is {as_text(schema.label['classes'][1])!r} or absent"
        warn([f"{found}, so label.missing takes an absent one for the other class; check that this is what it means"])
    return _as_yaml(name, schema, bits)
