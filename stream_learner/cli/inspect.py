"""`stream-learner inspect`, which shows a model file."""

from typing import Annotated, Any

import typer

from stream_learner.cli import arguments
from stream_learner.cli.terminal import Lines, show
from stream_learner.core.text import short


def inspect(
    model: arguments.ModelPath,
    top: Annotated[int, typer.Option(min=0, help="How many coefficients, fields or rules to show. JSON has all.")] = 20,
    as_json: arguments.AsJson = False,
) -> None:
    """Show what a model has learned."""
    from stream_learner.pipeline.pipeline import Pipeline

    pipeline, header = Pipeline.load_with_header(model)
    described = pipeline.describe()
    if not as_json:
        for description in described["models"].values():
            _shorten(description, top)
    show(described | {"version": header.version, "offsets": header.position.offsets}, as_json)


def _shorten(found: dict[str, Any], top: int) -> None:
    """Cut one model's description down to its `top` coefficients, fields and rules, in place."""
    if (scaled := found.pop("scaled_coefficients", None)) is not None:
        found["coefficients"] = _largest(found["coefficients"], scaled, top)
        found["collisions"] = [" = ".join(names) for names in found.get("collisions", [])[:top]]
    if "importance" in found:
        found["importance"] = Lines(f"{share:6.1%}  {name}" for name, share in list(found["importance"].items())[:top])
    if "rules" in found:
        rules = sorted(found["rules"], key=lambda rule: -rule["events"])
        found["rules"] = Lines(map(_sentence, rules[:top]))
        if len(rules) > top:
            found["rules"].append(f"and {len(rules) - top:,} more")


def _sentence(rule: dict[str, Any]) -> str:
    start = f"if {' and '.join(rule['if'])} then" if rule["if"] else "always"
    chance = f"{rule['probability']:.0%} of " if "probability" in rule else ""
    return f"{start} {short(rule['then'])} ({chance}{rule['events']:,} events)"


def _largest(coefficients: dict[str, Any], scaled: dict[str, Any], count: int) -> dict[str, Any]:
    """Return the coefficients whose scaled values are the largest, for each class if there are several."""
    if any(isinstance(value, dict) for value in scaled.values()):
        return {name: _largest(coefficients[name], of_class, count) for name, of_class in scaled.items()}
    return {name: coefficients[name] for name in sorted(scaled, key=lambda name: -abs(scaled[name]))[:count]}
