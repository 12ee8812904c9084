"""The command that runs the checks on one kind."""

import json
import os
from typing import Annotated

import typer


def main(
    kind: str,
    task: Annotated[str | None, typer.Option(help="Default: each task of the kind.")] = None,
    settings: Annotated[str, typer.Option(help="The kind's settings, as a JSON object.")] = "{}",
    check: Annotated[str | None, typer.Option(help="Default: all of them.")] = None,
) -> None:
    """Run the conformance checks on a kind, and stop at the first that fails."""
    os.environ["NUMBA_BOUNDSCHECK"] = "1"  # before Numba is imported
    from stream_learner.conformance.cases import Case
    from stream_learner.conformance.checks import CHECKS
    from stream_learner.learners.registry import learner_class

    by_name = {each.__name__: each for each in CHECKS}
    for task_name in [task] if task else sorted(learner_class(kind).tasks):
        for name in [check] if check else by_name:
            print(f"{task_name}: {name}", flush=True)
            by_name[name](Case(kind, task_name, json.loads(settings)))
    print("All checks passed.")


if __name__ == "__main__":
    typer.run(main)
