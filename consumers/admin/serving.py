"""Choosing what is served. No command lets a model answer that has learned far less than the others, unless asked."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from consumers.admin.versions import load, load_served
from consumers.errors import ServiceError
from consumers.topics.deployment import Deployment
from consumers.topics.identity import require_own_model
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.redis_store import RedisStore

_ENOUGH_EVENTS = 1000


def events_learned(pipeline: Pipeline) -> dict[str, int]:
    """Count the events that each model has learned, which are fewer for one that was added or started afresh."""
    return {name: model["events_learned"] for name, model in pipeline.describe()["models"].items()}


def untrained(pipeline: Pipeline, expected: int = 0) -> dict[str, int]:
    """Return the contenders that have hardly begun to learn, beside the others or the `expected` events."""
    learned = {name: count for name, count in events_learned(pipeline).items() if name in pipeline.config.contenders}
    least = min(_ENOUGH_EVENTS, max(expected, *learned.values()) / 2)
    return {name: count for name, count in learned.items() if count < least}


def least_expected_events(store: RedisStore) -> int:
    """Return how many events a replacement must have learned: 1, or 0 if the stored model is empty too."""
    head = store.head()
    return min(head.events_learned, 1) if head else 0


def choose_champion(pipeline: Pipeline, promoted: str | None, expected: int, may_be_new: Collection[str]) -> str:
    """Return the model that is to answer in a new version: the promoted one if it is trained, or else the first."""
    unfit, first = untrained(pipeline, expected), next(iter(pipeline.config.models))
    if promoted in pipeline.config.contenders and promoted not in unfit:
        return promoted
    if first in unfit and first not in may_be_new:
        raise ServiceError(
            f"nothing was changed, because {first!r} would answer with {unfit[first]:,} events learned; "
            f"give --afresh {first} to let it"
        )
    return first


def promote(deployment: Deployment, model: str) -> str:
    """Make a model the champion, and return the former one."""
    with _own_store(deployment) as store:
        served = load_served(store, deployment).pipeline
        before = served.champion
        # A promotion outlasts a pin, so the model must suit the newest version too.
        for version in [served, load(store, deployment, None).pipeline] if store.overrides.read().pin else [served]:
            version.promote(model)  # refuses a model that the version lacks, or that has another task
            if untrained(version).get(model) == 0:
                raise ServiceError(
                    f"{model!r} has learned nothing yet; promote it once `versions` shows that it does well"
                )
        store.overrides.promote(model)
        return before


def pin(deployment: Deployment, version: int) -> str:
    """Pin serving to a version, and return its champion."""
    with _own_store(deployment) as store:
        pipeline = load(store, deployment, version).pipeline
        if (learned := untrained(pipeline, least_expected_events(store)).get(pipeline.champion)) is not None:
            raise ServiceError(
                f"in version {version}, {pipeline.champion!r} would answer with {learned:,} events learned; "
                "pin another version, or first promote another model"
            )
        store.overrides.pin(store.load_version(version))  # as it was stored, without this file's settings
        return pipeline.champion


def unpin(deployment: Deployment) -> str | None:
    """End any pin, and return the champion of the newest version, if there is one."""
    with _own_store(deployment) as store:
        store.overrides.unpin()
        return load_served(store, deployment).pipeline.champion if store.head() else None


@contextmanager
def _own_store(deployment: Deployment) -> Iterator[RedisStore]:
    """Open the store, unless its model is another pipeline's."""
    with deployment.store() as store:
        if head := store.head():
            require_own_model(head.position, deployment)
        yield store
