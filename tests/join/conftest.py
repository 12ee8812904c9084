from contextlib import ExitStack

import pytest

from tests.support.simulation import Simulation


@pytest.fixture
def simulate(monkeypatch):
    with ExitStack() as stack:
        yield lambda *arguments, **label: stack.enter_context(Simulation(monkeypatch, *arguments, **label))
