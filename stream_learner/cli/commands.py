"""The list of the commands that work on files, in the order of `--help`."""

import typer

from stream_learner.cli import init, inspect, scoring, train, validate

app = typer.Typer()
for command in (init.init, scoring.predict, inspect.inspect, train.train, scoring.evaluate, validate.validate):
    app.command(rich_help_panel="Files")(command)
