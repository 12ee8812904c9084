"""Writes what users may have stored with a release: model files and a pipeline's Redis keys, with their answers.

Run it once for each format, with the release that wrote that format installed:

    python -P tests/released/write.py tests/released/format1
"""

import base64
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import redis

from consumers.local.servers import redis_server
from stream_learner import Pipeline
from stream_learner.checkpoints.format import Position
from stream_learner.store.redis_store import RedisStore
from stream_learner.store.writer import Writer

FEATURES = {"number": ["a", "b"], "category": ["site"], "text": ["query"], "bits": 7, "names": 32}
LABELS = {
    "binary": {"field": "binary", "classes": ["no", "yes"]},
    "multiclass": {"field": "multiclass", "task": "multiclass", "max_classes": 5},
    "regression": {"field": "regression", "task": "regression"},
    "clustering": None,
}
CLASSIFYING, SUPERVISED = ("binary", "multiclass"), ("binary", "multiclass", "regression")
MODELS = {
    "logistic": ({"kind": "logistic"}, CLASSIFYING),
    "logistic_sgd": ({"kind": "logistic", "lambda": 0.001, "alpha": 0.5}, CLASSIFYING),
    "linear": ({"kind": "linear"}, ["regression"]),
    "linear_sgd": ({"kind": "linear", "solver": "sgd", "bins": True}, ["regression"]),
    "linear_exact": ({"kind": "linear", "solver": "exact"}, ["regression"]),
    "naive_bayes": ({"kind": "naive_bayes"}, CLASSIFYING),
    "kmeans": ({"kind": "kmeans", "k": 3, "token_columns": 8, "half_life": 200}, ["clustering"]),
    "tree": ({"kind": "tree", "max_depth": 3}, SUPERVISED),
    "forest": ({"kind": "forest", "trees": 2, "max_depth": 3}, SUPERVISED),
    "gbt": ({"kind": "gbt", "trees": 2, "max_depth": 3}, SUPERVISED),
    "mlp": ({"kind": "mlp", "hidden": [8]}, SUPERVISED),
    "svm": ({"kind": "svm", "components": 16, "token_columns": 8}, CLASSIFYING),
    "knn": ({"kind": "knn", "window": 128, "token_columns": 8}, SUPERVISED),
    "bagging": ({"kind": "bagging", "members": 2, "of": {"kind": "mlp", "hidden": [8]}}, SUPERVISED),
    "boosting": ({"kind": "boosting", "members": 2, "of": {"kind": "logistic"}}, CLASSIFYING),
}
SERVICE = {
    "name": "released",
    "features": FEATURES,
    "label": LABELS["binary"],
    "models": {"main": {"kind": "logistic"}, "bayes": {"kind": "naive_bayes"}, "segments": MODELS["kmeans"][0]},
}


def events(size, seed):
    """Each has a label for every task."""
    random, found = np.random.default_rng(seed), []
    for _ in range(size):
        (a, b), site, word = random.normal(size=2).round(3).tolist(), int(random.integers(4)), int(random.integers(6))
        value = 2 * a - b + site % 2 + word / 5 - 1 + random.normal()
        labels = {
            "binary": "yes" if value > 0 else "no",
            "multiclass": "high" if value > 1 else "low" if value < -1 else "middle",
            "regression": round(50 + 5 * value, 3),
        }
        found.append({"a": a, "b": 100 + 10 * b, "site": f"s{site}", "query": f"find w{word}"} | labels)
    return found


def answers(pipeline, probes):
    """Each model's rows, by horizon."""
    return {
        horizon: {name: output.rows.tolist() for name, output in pipeline.predict(probes, horizon).outputs.items()}
        for horizon in ("next", "near", "far")
    }


def write_model_files(folder, probes):
    found = {}
    for name, (settings, tasks) in MODELS.items():
        for task in tasks:
            pipeline = Pipeline.from_config(SERVICE | {"label": LABELS[task], "models": {"main": settings}})
            pipeline.learn(events(2600, seed=0))
            pipeline.save(folder / f"{name}-{task}.model")
            found[f"{name}-{task}"] = answers(pipeline, probes)
    return found


def write_checkpoints(store, probes):
    """Two trainers in turn, so that the first one's chain is history. Then a pin and a promotion."""
    pipeline, found = Pipeline.from_config(SERVICE), {}
    for _ in range(2):
        writer = Writer(store, 30, 1 << 28)
        writer.acquire()
        for _ in range(3):
            pipeline.learn(events(400, seed=pipeline.events_learned))
            version = writer.commit(pipeline, Position({"released.events": {0: pipeline.events_learned}})).version
            found[version] = answers(pipeline, probes)
        writer.lease.release()
    store.overrides.pin(store.load_version(2))
    store.overrides.promote("bayes")
    return found


def dump(client):
    def text(value):
        return base64.b64encode(value).decode()

    return {
        key.decode(): {field.decode(): text(value) for field, value in client.hgetall(key).items()}
        if client.type(key) == b"hash"
        else text(client.get(key))
        for key in sorted(client.keys())
    }


def main(folder):
    folder.mkdir(exist_ok=True)
    probes = events(8, seed=1)
    probes += [probes[0] | {"a": None}, probes[1] | {"site": "never seen"}]
    with tempfile.TemporaryDirectory() as scratch:
        server = redis_server(Path(scratch))
        server.start()
        url = f"redis://127.0.0.1:{server.port}/0"
        with closing(RedisStore(url, SERVICE["name"])) as store, redis.Redis.from_url(url) as client:
            versions = write_checkpoints(store, probes)
            (folder / "redis.json").write_text(json.dumps(dump(client), indent=1) + "\n")
        server.kill()
    found = {"probes": probes, "files": write_model_files(folder, probes), "versions": versions}
    (folder / "answers.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
