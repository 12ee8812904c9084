"""The commands that work on topics: topics, publish, tail, dead-letters and replay."""

import json
import math
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from consumers.cli.loading import load_deployment
from stream_learner.cli.arguments import AsJson, ConfigPath, DataPath, reads_a_file
from stream_learner.cli.terminal import progress, say, show, warn
from stream_learner.core.errors import ConfigError, DataError, Unavailable
from stream_learner.core.text import printable
from stream_learner.events.files.options import FileOptions

app = typer.Typer()
_PANEL = "Topics"
_TAIL_LINES = 10
Partitions = Annotated[int | None, typer.Option(min=1, help="For a new events topic. Default: the broker's.")]
Reason = Annotated[str | None, typer.Option(help="Only those with this reason, such as bad_value.")]


@app.command(rich_help_panel=_PANEL)
def topics(config: ConfigPath, partitions: Partitions = None) -> None:
    """Create those of the pipeline's topics that are absent, those of events and labels too."""
    from consumers.topics.setup import create_inputs, prepare_topics

    deployment = load_deployment(config)
    with deployment.cluster() as cluster:
        create_inputs(cluster, deployment, partitions or -1)
        prepare_topics(cluster, deployment)
    say(f"Events are read from {deployment.events}, and predictions written to {deployment.predictions}.")


@app.command(rich_help_panel=_PANEL)
@reads_a_file
def publish(
    options: FileOptions,
    config: ConfigPath,
    data: DataPath,
    labels: Annotated[bool, typer.Option("--labels", help="The file holds labels, for the label topic.")] = False,
    rate: Annotated[float | None, typer.Option(min=0.01, help="Events a second. Default: as fast as possible.")] = None,
    partitions: Partitions = None,
) -> None:
    """Send a file's events to the events topic. From a pipe, they are sent as they come."""
    from consumers.admin.publishing import Publisher, file_events
    from stream_learner.events.files.event_file import EventFile
    from stream_learner.events.files.pipes import EventPipe, is_pipe

    deployment = load_deployment(config)
    label = deployment.config.label
    if labels and not deployment.label_topics:
        raise ConfigError("--labels needs label.topic in the configuration")
    topic = deployment.label_topics[0] if labels else deployment.events
    problems, total = Counter[str](), 0
    with (EventPipe if is_pipe(data) else EventFile)(data, options, deployment.config.known_fields) as file:
        file.require([deployment.config.id, label.field] if labels and label else deployment.config.features.fields)
        with Publisher(deployment, topic, partitions or -1, rate or math.inf) as publisher:
            try:
                for _ in file.portions():
                    # All that there is gets checked first: an error half way would leave half of it published.
                    with progress("Checking", quiet=file.is_live) as advance:
                        for events in file_events(file, deployment.config):
                            publisher.check(events.values)
                            problems.update(events.problems)
                            total += len(events.values)
                            advance(file.fraction_read, total)
                    with progress("Publishing", quiet=file.is_live) as advance:
                        for events in file_events(file, deployment.config):
                            for sent in publisher.send(events.values):
                                advance(sent / total, sent)
            except (Unavailable, DataError) as error:
                if isinstance(error, DataError) and not publisher.sent:
                    raise
                raise type(error)(f"{error}; the first {publisher.sent:,} events were confirmed") from None
    warn([*file.notes, *(f"left out {count:,} rows: {problem}" for problem, count in problems.most_common(5))])
    say(f"Published {total:,} records to {topic}.")


@app.command(rich_help_panel=_PANEL)
def tail(
    config: ConfigPath,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin at the oldest prediction.")] = False,
    count: Annotated[
        int | None, typer.Option("--count", "-n", min=1, help="Stop after this many: the newest, unless --from-start.")
    ] = None,
) -> None:
    """Print the last few predictions, and new ones as they come."""
    from consumers.topics.reading import follow

    deployment, left = load_deployment(config), count or sys.maxsize
    for values in follow(deployment, deployment.predictions, None if from_start else count or _TAIL_LINES):
        for value in values[:left]:
            print(printable(value.decode(errors="replace")))
            left -= 1
        sys.stdout.flush()
        if not left:
            return


@app.command(name="dead-letters", rich_help_panel=_PANEL)
def list_dead_letters(
    config: ConfigPath,
    reason: Reason = None,
    records: Annotated[bool, typer.Option("--records", help="Print each one as a line of JSON.")] = False,
    as_json: AsJson = False,
) -> None:
    """Count the dead letters that were not replayed, by reason and field."""
    from consumers.topics import dead_letters

    deployment = load_deployment(config)
    counts: dict[str, Counter[str]] = {}
    with deployment.cluster() as cluster:
        for letters in dead_letters.pending(deployment, cluster, reason):
            for letter in letters:
                by_field = counts.setdefault(letter.about.get("reason", "unknown"), Counter())
                by_field[letter.about.get("field", "whole record")] += 1
                if records:
                    print(json.dumps({"place": letter.place} | letter.about | {"value": letter.text}))
    if not records:
        show({"dead_letters": sum(map(Counter.total, counts.values())), "reasons": counts}, as_json)


@app.command(rich_help_panel=_PANEL)
def replay(
    config: ConfigPath,
    reason: Reason = None,
    fixes: Annotated[Path | None, typer.Option(help="Output of `dead-letters --records`, with mended values.")] = None,
) -> None:
    """Send through again, once, the dead letters that the stored model now accepts."""
    from consumers.topics import dead_letters

    sent, left = dead_letters.replay(load_deployment(config), reason, dead_letters.read_fixes(fixes) if fixes else {})
    say(f"Replayed {sent:,} dead letters. {left:,} stay, because they would be rejected again or were cut.")
