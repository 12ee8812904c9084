"""Quality, speed and memory of every supervised kind at its defaults, beside River's nearest learner.

python -m benchmarks.kinds [KIND ...]
"""

import pickle
import sys
import time
from functools import cache

import orjson
from river import (
    ensemble,
    facto,
    feature_extraction,
    forest,
    linear_model,
    naive_bayes,
    neighbors,
    optim,
    preprocessing,
    tree,
)
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from benchmarks.library import in_batches, microseconds
from benchmarks.workloads import Workload
from stream_learner import Pipeline
from stream_learner.core.state import Table
from stream_learner.learners.registry import KINDS, learner_class

STREAMS = ["weather", "adult", "bike_sharing"]  # numeric, mixed, and mixed with a number to predict
EVENTS = 10_000
# River's trees for classes take fields as they are. All else needs scaled numbers and one-hot categories.
TAKE_FIELDS = {"tree", "forest", "gbt", "bagging", "boosting"}
NEAREST = {"gbt": "forest"}
workloads = cache(Workload)


def river_learner(kind, workload):
    """With our defaults for members, splits, neighbours, window and Fourier features."""
    ours, fields = learner_class(kind).Settings(kind=kind), len(workload.numbers + workload.categories)

    def of(classifier, regressor, **settings):
        return (regressor if workload.task == "regression" else classifier)(**settings)

    def growth(like):
        return {"grace_period": like.grace, "delta": like.delta, "nominal_attributes": workload.categories}

    def one_tree():
        return of(tree.HoeffdingTreeClassifier, tree.HoeffdingTreeRegressor, **growth(getattr(ours, "of", ours)))

    makers = {
        "logistic": linear_model.LogisticRegression,
        "linear": linear_model.LinearRegression,
        "naive_bayes": naive_bayes.GaussianNB,
        "tree": one_tree,
        "forest": lambda: of(forest.ARFClassifier, forest.ARFRegressor, n_models=ours.trees, seed=1, **growth(ours)),
        "mlp": lambda: (  # River has no neural network
            preprocessing.TargetStandardScaler(facto.FMRegressor(clip_gradient=0.1, seed=1))  # unclipped, it diverges
            if workload.task == "regression"
            else facto.FMClassifier(seed=1)
        ),
        "svm": lambda: (
            feature_extraction.RBFSampler(2 / fields, ours.components // fields, seed=1)  # that many for each field
            | linear_model.LogisticRegression(loss=optim.losses.Hinge())
        ),
        "knn": lambda: (
            neighbors.KNNRegressor(ours.k, neighbors.LazySearch(ours.window))
            if workload.task == "regression"
            else neighbors.KNNClassifier(ours.k, neighbors.LazySearch(ours.window), weighted=False)
        ),
        "bagging": lambda: of(
            ensemble.BaggingClassifier, ensemble.BaggingRegressor, model=one_tree(), n_models=ours.members, seed=1
        ),
        "boosting": lambda: ensemble.AdaBoostClassifier(one_tree(), ours.members, seed=1),
    }
    return makers[kind]()


def quality(workload, answers):
    """Test-then-train. AUC does not punish River for probabilities of 0 and 1, as the log loss would."""
    labels = workload.frame[workload.target][:EVENTS]
    if workload.task == "regression":
        return f"{root_mean_squared_error(labels, answers):.1f}"
    return f"{roc_auc_score(labels == workload.classes[1], answers):.3f}"


@cache
def run_river(kind, name):
    workload = workloads(name)
    learner, scaler, answers = river_learner(kind, workload), preprocessing.StandardScaler(), []
    takes_fields = kind in TAKE_FIELDS and workload.task != "regression"
    records, start = workload.records[:EVENTS], time.process_time()
    for record in records:
        event = orjson.loads(record)
        features, label = {name: event[name] for name in workload.numbers if name in event}, event[workload.target]
        if takes_fields:
            features |= {name: event.get(name, "") for name in workload.categories}
        else:
            scaler.learn_one(features)
            features = scaler.transform_one(features)
            if kind != "naive_bayes":  # River's takes numbers or counts, not both
                features |= {f"{name}={event.get(name)}": 1.0 for name in workload.categories}
        if workload.task == "regression":
            answers.append(learner.predict_one(features))
            learner.learn_one(features, label)
        else:
            answers.append(learner.predict_proba_one(features).get(True, 0.5))
            learner.learn_one(features, label == workload.classes[1])
    speed = len(records) / (time.process_time() - start)
    named = learner[0] if kind == "svm" else getattr(learner, "regressor", learner)
    return type(named).__name__, quality(workload, answers), speed, len(pickle.dumps(learner))


def bytes_in_use(state):
    return sum(part.rows[part.stamps > 0].nbytes if isinstance(part, Table) else part.nbytes for part in state.values())


def row(kind, name):
    workload = workloads(name)
    config, records = workload.config(kind), workload.records[:EVENTS]
    model = Pipeline.from_config(config)
    ours, learner = quality(workload, model.learn(records).score), model.learners["main"]
    speed = 1e6 / microseconds(in_batches(config), records)
    peer, peer_quality, peer_speed, peer_size = run_river(NEAREST.get(kind, kind), name)
    sizes = bytes_in_use(learner.state), learner.most_bytes(model.task.max_classes), peer_size
    figures = speed, peer_speed, speed / peer_speed, *(size / 1024 for size in sizes)
    return [name, f"`{kind}`", peer, ours, peer_quality, *(f"{float(f'{figure:.2g}'):,.10g}" for figure in figures)]


def main(kinds):
    headings = ["Stream", "Kind", "River's", "AUC or RMSE", "River", "Events a second", "River", "Times"]
    headings += ["KiB in use", "At most", "River"]
    print(f"| {' | '.join(headings)} |\n|{'---|' * 3}{'--:|' * 8}")
    for name in STREAMS:
        for kind in kinds:
            if workloads(name).task in learner_class(kind).tasks:
                print(f"| {' | '.join(row(kind, name))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or KINDS)
