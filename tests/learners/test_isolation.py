"""A user pays only for the kinds that the configuration names."""

import json
import subprocess
import sys

import pytest

from stream_learner.learners.registry import KINDS, learner_class
from tests.conftest import ROOT

# Numba compiles, or loads from its cache, only what is called, so a kernel in use has a signature.
SCRIPT = """
import json, sys
from numba.extending import is_jitted
from stream_learner import Pipeline
from stream_learner.checkpoints import format

model = Pipeline.from_config(json.loads(sys.argv[1]))
events = [{"a": index, "site": index % 3, "y": index % 2} for index in range(300)]
model.learn(events), model.predict(events), Pipeline.restore(format.decode(model.checkpoint().encode()))
modules = {name.split(".", 2)[2]: m for name, m in sys.modules.items() if name.startswith("stream_learner.learners.")}
used = [f for module in modules.values() for f in vars(module).values() if is_jitted(f) and f.signatures]
print(json.dumps([list(modules), [f.__module__.split(".", 2)[-1] for f in used]]))
"""


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_imports_and_compiles_no_other(kind):
    tasks = learner_class(kind).tasks
    config = {
        "name": "alone",
        "features": {"number": ["a"], "category": ["site"]},
        "label": {"field": "y", "task": "regression" if tasks == {"regression"} else "binary"},
        "models": {"main": {"kind": kind}},
    }
    done = subprocess.run([sys.executable, "-c", SCRIPT, json.dumps(config)], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    imported, compiled = ({name.split(".")[0] for name in names} for names in json.loads(done.stdout))
    families = {kind: path.split(".")[0] for kind, path in KINDS.items()}
    own = {families[kind] for kind in learner_class(kind).Settings(kind=kind).kinds}
    assert families[kind] in imported and compiled & own
    assert not (set(families.values()) - own) & (imported | compiled)
