"""Lean loops for River and Vowpal Wabbit: each takes JSON records, and predicts and then learns each one."""

import re

import orjson
import vowpalwabbit
from river import linear_model, preprocessing

WORD = re.compile(r"\w+")


def river(workload):
    learner = {
        "binary": linear_model.LogisticRegression,
        "multiclass": linear_model.SoftmaxRegression,
        "regression": linear_model.LinearRegression,
    }[workload.task]()
    predict = learner.predict_one if workload.task == "regression" else learner.predict_proba_one
    scaler, numbers, target = preprocessing.StandardScaler(), workload.numbers, workload.target
    positive = workload.classes[1] if workload.task == "binary" else None

    def learn(records):
        for record in records:
            event, features = orjson.loads(record), {}
            if numbers:
                features = {name: event[name] for name in numbers if name in event}
                scaler.learn_one(features)
                features = scaler.transform_one(features)
            for name in workload.categories:
                features[f"{name}={event.get(name)}"] = 1.0
            for name in workload.texts:
                features.update(dict.fromkeys(WORD.findall(event[name].lower()), 1.0))
            predict(features)
            learner.learn_one(features, event[target] == positive if positive else event[target])

    return learn


def vowpal_wabbit(workload):
    options, labels = {
        "binary": ("--loss_function logistic --link logistic", dict(zip(workload.classes, (-1, 1), strict=False))),
        "multiclass": (f"--oaa {len(workload.classes)}", {name: at for at, name in enumerate(workload.classes, 1)}),
        "regression": ("", {}),
    }[workload.task]
    workspace = vowpalwabbit.Workspace(f"--quiet {options}".strip())

    def learn(records):
        for record in records:
            event = orjson.loads(record)
            words = [f"{labels.get(event[workload.target], event[workload.target])} |"]
            words += [f"{name}:{event[name]}" for name in workload.numbers if name in event]
            words += [f"{name}={event.get(name)}" for name in workload.categories]
            for name in workload.texts:
                words += WORD.findall(event[name].lower())
            example = workspace.parse(" ".join(words))
            workspace.learn(example)  # leaves the prediction from before the update on the example
            workspace.finish_example(example)

    return learn
