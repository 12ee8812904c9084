"""Looking back: the kept versions, and what one of them says of an event."""

from typing import Any

import msgspec

from consumers.errors import ServiceError
from consumers.topics.deployment import Deployment
from consumers.topics.reading import read_at
from stream_learner.learners.base import Horizon
from stream_learner.pipeline.migration import adopt_settings
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.records import Record
from stream_learner.store.blobs import Loaded
from stream_learner.store.redis_store import RedisStore


def stored(loaded: Loaded | None, deployment: Deployment) -> Loaded:
    """Return what was loaded, or raise if Redis holds no model."""
    if loaded is None:
        raise ServiceError(f"Redis holds no model for {deployment.config.name!r}; a trainer commits the first one")
    return loaded


def load(store: RedisStore, deployment: Deployment, version: int | None) -> Loaded:
    """Load that version, or else the newest, with the champion that the service would use."""
    loaded = stored(store.load() if version is None else store.load_version(version), deployment)
    store.overrides.read().set_champion(adopt_settings(loaded.pipeline, deployment.config))
    return loaded


def load_served(store: RedisStore, deployment: Deployment) -> Loaded:
    """Load the pinned version, or else the newest."""
    pin = store.overrides.read().pin
    return load(store, deployment, pin.version if pin else None)


def judged_only_as_served(deployment: Deployment) -> list[str]:
    """List the models whose labels come late. The trainer would judge them with labels that no scorer had."""
    return deployment.config.supervised_models if deployment.label_topics else []


def listing(deployment: Deployment) -> list[dict[str, Any]]:
    """List the kept versions, oldest first. `notes` tell what happened since the version before in the list."""
    with deployment.store() as store:
        kept, pin = store.kept(), store.overrides.read().pin
        refs = [next(ref for ref in chain if ref.version == version) for version, chain in kept.items()]
        summaries = store.blobs.summaries(refs)
    rows, origin, since, unjudged = [], "", 0.0, judged_only_as_served(deployment)
    for ref, summary in zip(refs, summaries, strict=True):
        if summary is None:  # it was deleted just now
            continue
        happened = {
            summary.origin: summary.origin != origin and summary.origin,
            "drift flagged": (summary.last_drift_at or 0) > since,
            "pinned": pin and pin.version == ref.version,
        }
        origin, since = summary.origin, ref.committed_at
        row = {
            "version": ref.version,
            "committed_at": ref.committed_at,
            "events_learned": summary.events_learned,
            "bytes": ref.size,
            "metrics": {model: found for model, found in summary.metrics.items() if model not in unjudged},
            "notes": [text for text, applies in happened.items() if applies],
        }
        rows.append(row)
    return rows


def explain(
    deployment: Deployment, event: bytes, version: int | None, horizon: Horizon, model: str | None, reasons: int
) -> dict[str, Any]:
    """Predict one event with its reasons, by that version or else by the one that is served."""
    with deployment.store() as store:
        if version is None:
            loaded: Loaded | None = load_served(store, deployment)
        else:
            loaded = load(store, deployment, version) if version else None  # version 0 is the prior
    pipeline = loaded.pipeline if loaded else Pipeline(deployment.config)
    pipeline.promote(model or pipeline.champion)
    predictions = pipeline.predict([event], horizon, reasons=reasons)
    if predictions.rejections:
        raise ServiceError(f"the event is rejected: {predictions.rejections[0]}")
    predictions.version, predictions.horizon = loaded.header.version if loaded else 0, horizon
    return predictions.to_dicts()[0]


def behind_prediction(deployment: Deployment, text: bytes) -> tuple[Record, bytes]:
    """Decode a prediction, and return it with its event from Kafka."""
    try:
        record = msgspec.json.decode(text, type=Record)
        topic, index, offset = str(record.source).split("/")
        partition, at = (topic, int(index)), int(offset)
    except (ValueError, RecursionError):
        raise ServiceError("expected a prediction with its source, as `stream-learner tail` prints it") from None
    if topic not in deployment.inputs:
        raise ServiceError(f"that prediction is of an event in {topic!r}, which this pipeline does not read")
    with deployment.cluster() as cluster:
        found = read_at(deployment, cluster, {partition: at})
    if not found or (event := found[partition].column("value")[0]) is None:
        raise ServiceError(f"Kafka no longer has {record.source}; give the event itself, with --version")
    return record, event
