"""Lean loops for River and Vowpal Wabbit, over JSON records. `learn` predicts each record and then learns it."""

import numbers
import pickle
import re
import tempfile
from pathlib import Path

import orjson
import vowpalwabbit
from river import compose, linear_model, preprocessing

WORD = re.compile(r"\w+")


class River:
    name = "River"

    def __init__(self, workload):
        self._workload, self._scaler = workload, preprocessing.StandardScaler()
        self._learner = {
            "binary": linear_model.LogisticRegression,
            "multiclass": linear_model.SoftmaxRegression,
            "regression": linear_model.LinearRegression,
        }[workload.task]()

    def _run(self, records, learns):
        workload, scaler, learner, answers = self._workload, self._scaler, self._learner, []
        predict = learner.predict_one if workload.task == "regression" else learner.predict_proba_one
        positive, target = workload.classes[1] if workload.task == "binary" else None, workload.target
        for record in records:
            event, features = orjson.loads(record), {}
            if workload.numbers:
                features = {name: event[name] for name in workload.numbers if name in event}
                if learns:
                    scaler.learn_one(features)
                features = scaler.transform_one(features)
            for name in workload.categories:
                features[f"{name}={event.get(name)}"] = 1.0
            for name in workload.texts:
                features.update(dict.fromkeys(WORD.findall(event[name].lower()), 1.0))
            answer = predict(features)
            if learns:
                learner.learn_one(features, event[target] == positive if positive else event[target])
            else:
                answers.append((answer[True] if positive else answer, event[target]))
        return answers

    def learn(self, records):
        self._run(records, True)

    def predict(self, records):
        """The score and the label of each."""
        return self._run(records, False)

    def saved(self):
        return pickle.dumps((self._scaler, self._learner))


class VowpalWabbit(River):
    name = "Vowpal Wabbit"

    def __init__(self, workload):
        classes = workload.classes
        options, self._labels = {
            "binary": ("--loss_function logistic --link logistic", dict(zip(classes, (-1, 1), strict=False))),
            "multiclass": (f"--oaa {len(classes)}", {name: at for at, name in enumerate(classes, 1)}),
            "regression": ("", {}),
        }[workload.task]
        self._workload, self._workspace = workload, vowpalwabbit.Workspace(f"--quiet {options}".strip())

    def _run(self, records, learns):
        workload, workspace, labels, answers = self._workload, self._workspace, self._labels, []
        for record in records:
            event = orjson.loads(record)
            label = event[workload.target]
            words = [f"{labels.get(label, label)} |" if learns else "|"]
            words += [f"{name}:{event[name]}" for name in workload.numbers if name in event]
            words += [f"{name}={event.get(name)}" for name in workload.categories]
            for name in workload.texts:
                words += WORD.findall(event[name].lower())
            example = workspace.parse(" ".join(words))
            if learns:
                workspace.learn(example)  # leaves the prediction from before the update on the example
            else:
                answers.append((workspace.predict(example), label))
            workspace.finish_example(example)
        return answers

    def saved(self):
        with tempfile.TemporaryDirectory() as folder:
            self._workspace.save(Path(folder, "model"))
            return Path(folder, "model").read_bytes()


PEERS = [River, VowpalWabbit]


def river_pipeline(workload):
    """The scaler, one-hot encoder and logistic regression as River's manual composes them, over dicts."""
    scaled = compose.SelectType(numbers.Number) | preprocessing.StandardScaler()
    model = (scaled + (compose.SelectType(str) | preprocessing.OneHotEncoder())) | linear_model.LogisticRegression()

    def run(pairs):
        for features, label in pairs:
            model.predict_proba_one(features)
            model.learn_one(features, label)

    return run
