"""What users stored with format 1 opens with the answers that it gave then, and learns on."""

import json
from pathlib import Path

import numpy as np
import pytest

from stream_learner import Pipeline
from tests.released import write

FOLDER = Path(__file__).parent / "format1"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())


def assert_same_answers(pipeline, expected):
    for horizon, by_model in write.answers(pipeline, ANSWERS["probes"]).items():
        for model, rows in by_model.items():
            # Another processor may round differently.
            np.testing.assert_allclose(rows, expected[horizon][model], 1e-4, 1e-6, err_msg=f"{model}, {horizon}")


def mean_loss(predictions):
    output = predictions.outputs["main"]
    return output.losses(predictions.targets).mean()


def test_every_kind_and_task_has_a_file():
    expected = {f"{name}-{task}" for name, (_, tasks) in write.MODELS.items() for task in tasks}
    assert {path.stem for path in FOLDER.glob("*.model")} == set(ANSWERS["files"]) == expected


@pytest.mark.parametrize("name", ANSWERS["files"])
def test_a_model_file_gives_its_answers_and_learns_on(name, tmp_path):
    pipeline, held_out = Pipeline.load(FOLDER / f"{name}.model"), write.events(1000, seed=2)
    assert_same_answers(pipeline, ANSWERS["files"][name])
    pipeline.save(tmp_path / "again.model")
    assert_same_answers(Pipeline.load(tmp_path / "again.model"), ANSWERS["files"][name])

    before = mean_loss(pipeline.predict(held_out))
    pipeline.learn(write.events(2000, seed=3))
    assert pipeline.events_learned == 4600
    assert mean_loss(pipeline.predict(held_out)) < 1.15 * before
