"""Runs the command as `python -m consumers`."""

from consumers.cli import main

main()
