"""Loading the configuration that a command was given. Like the commands, this imports late to keep `--help` quick."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from consumers.topics.deployment import Deployment


def load_deployment(config: Path) -> "Deployment":
    from consumers.topics.deployment import Deployment

    return Deployment.load(config)
