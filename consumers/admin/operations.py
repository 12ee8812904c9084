"""The commands that replace the stored model. Each refuses before it changes anything."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field

from msgspec.structs import replace

from consumers.admin import steering
from consumers.admin.takeover import Takeover, takeover
from consumers.admin.versions import stored
from consumers.errors import ServiceError
from consumers.kafka.interface import Offsets
from consumers.topics import identity
from consumers.topics import positions as places
from consumers.topics.deployment import Deployment
from consumers.topics.reading import count_events
from stream_learner.checkpoints.position import Position
from stream_learner.core.errors import suggestion
from stream_learner.pipeline import migration
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.redis_store import Loaded


@dataclass
class Outcome:
    """What a command did, or would do."""

    pipeline: Pipeline
    answered: str  # the model that answered before
    answering: str
    pinned: int | None
    version: int = 0
    changes: list[str] = field(default_factory=list)  # of the configuration
    afresh: list[str] = field(default_factory=list)


def _plan(taken: Takeover, old: Loaded | None, new: Pipeline, expected: int, may_be_new: Collection[str]) -> Outcome:
    """Settle which model is to answer. It should have learned about the `expected` events."""
    for name in set(may_be_new).difference(new.config.models):
        raise ServiceError(f"--afresh: there is no model {name!r}{suggestion(name, new.config.models)}")
    chosen = taken.store.steering()
    answering = steering.choose_answering(new, chosen.promoted, expected, may_be_new)
    if old:
        chosen.choose_model(old.pipeline)
    return Outcome(
        new, old.pipeline.champion if old else answering, answering, chosen.pin.version if chosen.pin else None
    )


def _carry_out(taken: Takeover, plan: Outcome, position: Position, command: str, old: Loaded | None) -> Outcome:
    # First, so that no scorer meets the new version with a promotion that it cannot honour.
    with ExitStack() as unless_committed:
        if (promoted := taken.store.steering().promoted) not in (None, plan.answering):
            taken.store.promote(None)
            unless_committed.callback(taken.store.promote, promoted)
        plan.version = taken.commit(plan.pipeline, position, command, old)
        unless_committed.pop_all()
    return plan


def push(deployment: Deployment, pipeline: Pipeline, own: Position, start: str, afresh: Collection[str]) -> Outcome:
    """`own` is where the model stood when it was pulled."""
    identity.require_same_model(pipeline.config, deployment.config)
    pipeline.retune(deployment.config)
    with takeover(deployment) as taken:
        old = taken.load_if_whole()
        plan = _plan(taken, old, pipeline, steering.anything_if_trained(taken.store), afresh)
        if start == "model":
            taken.topics = taken.recognised(own)
            if not own.offsets or identity.replaced_topics(own, taken.topics):
                raise ServiceError("this model was not pulled from these topics; give another --from")
        taken.fence()
        return _carry_out(taken, plan, own if start == "model" else taken.position_from(start), "push", old)


def reset(deployment: Deployment, start: str) -> Outcome:
    with takeover(deployment, may_move=True) as taken:
        if old := taken.load_if_whole():  # one that nobody can read is nobody's to lose
            identity.require_own_model(taken.position, deployment, taken.topics)
        plan = _plan(taken, old, Pipeline(deployment.config), 0, ())
        taken.fence()
        return _carry_out(taken, plan, taken.position_from(start), "reset", old)


def migrate(deployment: Deployment, afresh: Collection[str], is_dry_run: bool = False) -> Outcome:
    with takeover(deployment) as taken:
        plan = _plan_migration(taken, stored(taken.store.load(), deployment), afresh)
        if is_dry_run:
            return plan
        del plan  # the trainer may have learned on, and two copies of a large model are enough
        taken.fence()
        old = stored(taken.load(), deployment)
        plan, position = _plan_migration(taken, old, afresh), old.header.position
        position = places.configured_here(position) if plan.changes else position
        return _carry_out(taken, plan, position, "migrate", old)


def _plan_migration(taken: Takeover, old: Loaded, allowed: Collection[str]) -> Outcome:
    config = taken.deployment.config
    changes, learned = migration.differences(old.pipeline.config, config), steering.events_learned(old.pipeline)
    pipeline, afresh = migration.migrate(old.pipeline, config)
    if losing := [name for name in afresh if learned.get(name) and name not in allowed]:
        raise ServiceError(
            f"nothing was changed, because {', '.join(map(repr, losing))} cannot keep what was learned "
            f"({'; '.join(changes)}). To start afresh, give {' '.join(f'--afresh {name}' for name in losing)}"
        )
    taken.store.steering().choose_model(old.pipeline)
    # A model that answers already, and is kept, needs no permission however little it has learned.
    kept = [name for name in [old.pipeline.champion] if name in config.models and name not in afresh]
    plan = _plan(taken, old, pipeline, learned[old.pipeline.champion], [*allowed, *kept])
    plan.changes, plan.afresh = changes, afresh
    return plan


def rollback(deployment: Deployment, version: int, relearn: bool, afresh: Collection[str] = ()) -> Outcome:
    """A version from before a migration is migrated as it comes back."""
    with takeover(deployment) as taken:
        back, old = taken.store.load_version(version), taken.load_if_whole()
        pipeline, position, started_afresh = back.pipeline, back.header.position, list[str]()
        if relearn:
            taken.topics = taken.recognised(position)
            _require_events(taken, back, old)
        if migration.differences(pipeline.config, deployment.config):
            pipeline, started_afresh = migration.migrate(pipeline, deployment.config)
            position = _past_replays(taken, places.configured_here(position))
        pipeline.retune(deployment.config)
        expected = back.pipeline.events_learned or steering.anything_if_trained(taken.store)
        plan = _plan(taken, old, pipeline, expected, afresh)
        plan.afresh, plan.pinned = started_afresh, None
        taken.fence()
        _carry_out(taken, plan, position if relearn else taken.position_from("latest"), f"rollback to {version}", old)
        taken.store.unpin()
        return plan


def _past_replays(taken: Takeover, position: Position) -> Position:
    """The present configuration accepts the originals of what was replayed, and those are about to be read again."""
    ends = places.by_topic(taken.cluster.ends(taken.cluster.partitions([taken.deployment.retries])))
    ahead = position.clustering_offsets
    return replace(position, offsets=position.offsets | ends, clustering_offsets=ahead and ahead | ends)


def _require_events(taken: Takeover, back: Loaded, newest: Loaded | None) -> None:
    """To learn again what was learned since a version, Kafka must still have it, labels included."""
    cluster, position = taken.cluster, back.header.position
    offsets = places.offsets_of(position)
    if identity.replaced_topics(position, taken.topics) or any(
        oldest > offsets[place] for place, oldest in cluster.oldest(offsets).items()
    ):
        raise ServiceError("Kafka no longer has all the events since that version; use --skip, or a later version")
    if newest and cluster.may_be_compacted(taken.deployment.events):
        # Compaction leaves the oldest offset as it is, so only a count can tell.
        ends = {
            p: end for p, end in places.offsets_of(newest.header.position).items() if p[0] in taken.deployment.inputs
        }
        starts = {place: offsets.get(place, 0) for place in ends}
        read = newest.pipeline.events_seen - back.pipeline.events_seen
        then, now = taken.store.notes([back.chain[-1], newest.chain[-1]])
        if not (then and now and then.origin == now.origin):  # after a command, the counts do not compare
            read = sum(max(ends[place] - start, 0) for place, start in starts.items())
        left = count_events(taken.deployment, cluster, cluster.within_reach(starts), ends)
        if left < read:
            raise ServiceError(
                f"Kafka no longer has all the events since that version: compaction has left {left:,} of {read:,}; "
                "use --skip, or a later version"
            )


def resume(deployment: Deployment, has_same_records: bool = False) -> dict[str, int]:
    """Move the offsets that Kafka no longer has. Returns how many were skipped, for the trainer and the scorers."""
    with takeover(deployment, may_move=True) as taken:
        stored(taken.store.load(), deployment)
        taken.fence()
        old = stored(taken.load(), deployment)
        if has_same_records:
            taken.topics = identity.vouched_for(old.header.position, taken.topics)
        position = places.without_replaced_topics(old.header.position, taken.topics)
        learned, skipped = _within_reach(taken, places.offsets_of(position))
        ahead, _ = _within_reach(taken, places.flat(position.clustering_offsets))
        group = deployment.named("scorer")
        committed = {place: at for place, at in taken.cluster.committed(group)[0].items() if place[0] in taken.topics}
        scored, unscored = _within_reach(taken, committed)
        if scored != committed:
            taken.cluster.commit(group, scored)
        position = replace(position, offsets=places.by_topic(learned), clustering_offsets=places.by_topic(ahead))
        taken.commit(old.pipeline, replace(position, label_places={}), "resume", old)
        return {"trainer": skipped, "scorer": unscored}


def _within_reach(taken: Takeover, offsets: Offsets) -> tuple[Offsets, int]:
    moved = places.readable(taken.cluster, taken.deployment, offsets)
    return moved, sum(max(moved[place] - offset, 0) for place, offset in offsets.items())
