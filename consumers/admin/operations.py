"""The commands that replace the stored model. Each refuses before it changes anything."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field

from msgspec.structs import replace

from consumers.admin import serving
from consumers.admin.session import AdminSession, open_session
from consumers.admin.versions import stored
from consumers.errors import ServiceError
from consumers.kafka.interface import Offsets
from consumers.topics import identity, positions
from consumers.topics.deployment import Deployment
from consumers.topics.reading import count_events
from stream_learner.checkpoints.position import Position
from stream_learner.core.errors import suggestion
from stream_learner.pipeline import migration
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.blobs import Loaded


@dataclass
class Outcome:
    """What a command did, or would do."""

    pipeline: Pipeline
    former_champion: str
    champion: str
    pinned: int | None
    version: int = 0
    changes: list[str] = field(default_factory=list)  # of the configuration
    afresh: list[str] = field(default_factory=list)


def _plan(
    session: AdminSession, old: Loaded | None, new: Pipeline, expected: int, may_be_new: Collection[str]
) -> Outcome:
    """Choose the new version's champion, which should have learned about the `expected` events."""
    if unknown := sorted(set(may_be_new).difference(new.config.models)):
        name = unknown[0]
        raise ServiceError(f"--afresh: there is no model {name!r}{suggestion(name, new.config.models)}")
    overrides = session.store.overrides.read()
    champion = serving.choose_champion(new, overrides.promoted, expected, may_be_new)
    if old:
        overrides.set_champion(old.pipeline)
    pinned = overrides.pin.version if overrides.pin else None
    return Outcome(new, old.pipeline.champion if old else champion, champion, pinned)


def _carry_out(session: AdminSession, plan: Outcome, position: Position, command: str, old: Loaded | None) -> Outcome:
    """Commit the planned model, and withdraw any promotion that it cannot honour."""
    # The withdrawal comes first, so that no scorer meets the new version with that promotion.
    with ExitStack() as unless_committed:
        if (promoted := session.store.overrides.read().promoted) not in (None, plan.champion):
            session.store.overrides.promote(None)
            unless_committed.callback(session.store.overrides.promote, promoted)
        plan.version = session.commit(plan.pipeline, position, command, old)
        unless_committed.pop_all()
    return plan


def push(deployment: Deployment, pipeline: Pipeline, own: Position, start: str, afresh: Collection[str]) -> Outcome:
    """Put a pipeline in the place of the stored model. `own` is where it stood when it was pulled."""
    identity.require_same_model(pipeline.config, deployment.config)
    pipeline.retune(deployment.config)
    with open_session(deployment) as session:
        old = session.load_if_whole()
        plan = _plan(session, old, pipeline, serving.least_expected_events(session.store), afresh)
        if start == "model":
            session.topics = session.recognised(own)
            if not own.offsets or identity.replaced_topics(own, session.topics):
                raise ServiceError("this model was not pulled from these topics; give another --from")
        session.fence()
        return _carry_out(session, plan, own if start == "model" else session.position_from(start), "push", old)


def reset(deployment: Deployment, start: str) -> Outcome:
    """Put an empty model in the place of the stored one."""
    with open_session(deployment, may_move=True) as session:
        if old := session.load_if_whole():  # one that nobody can read is nobody's to lose
            identity.require_own_model(session.position, deployment, session.topics)
        plan = _plan(session, old, Pipeline(deployment.config), 0, ())
        session.fence()
        return _carry_out(session, plan, session.position_from(start), "reset", old)


def migrate(deployment: Deployment, afresh: Collection[str], is_dry_run: bool = False) -> Outcome:
    """Fit the stored model to the configuration. Only the models in `afresh` may lose what they have learned."""
    with open_session(deployment) as session:
        plan = _plan_migration(session, stored(session.store.load(), deployment), afresh)
        if is_dry_run:
            return plan
        del plan  # the trainer may have learned on, and two copies of a large model are enough
        session.fence()
        old = stored(session.writer.load(), deployment)
        plan, position = _plan_migration(session, old, afresh), old.header.position
        position = positions.configured_here(position) if plan.changes else position
        return _carry_out(session, plan, position, "migrate", old)


def _plan_migration(session: AdminSession, old: Loaded, allowed: Collection[str]) -> Outcome:
    config = session.deployment.config
    changes, learned = migration.differences(old.pipeline.config, config), serving.events_learned(old.pipeline)
    pipeline, afresh = migration.migrate(old.pipeline, config)
    if losing := [name for name in afresh if learned.get(name) and name not in allowed]:
        raise ServiceError(
            f"nothing was changed, because {', '.join(map(repr, losing))} cannot keep what was learned "
            f"({'; '.join(changes)}). To start afresh, give {' '.join(f'--afresh {name}' for name in losing)}"
        )
    session.store.overrides.read().set_champion(old.pipeline)
    # A model that answers already, and is kept, needs no permission however little it has learned.
    kept = [name for name in [old.pipeline.champion] if name in config.models and name not in afresh]
    plan = _plan(session, old, pipeline, learned[old.pipeline.champion], [*allowed, *kept])
    plan.changes, plan.afresh = changes, afresh
    return plan


def rollback(deployment: Deployment, version: int, relearn: bool, afresh: Collection[str] = ()) -> Outcome:
    """Make a kept version the newest again. One from before a migration is migrated as it comes back."""
    with open_session(deployment) as session:
        back, old = session.store.load_version(version), session.load_if_whole()
        pipeline, position, started_afresh = back.pipeline, back.header.position, list[str]()
        if relearn:
            session.topics = session.recognised(position)
            _require_events(session, back, old)
        if migration.differences(pipeline.config, deployment.config):
            pipeline, started_afresh = migration.migrate(pipeline, deployment.config)
            position = _past_replays(session, positions.configured_here(position))
        pipeline.retune(deployment.config)
        expected = back.pipeline.events_learned or serving.least_expected_events(session.store)
        plan = _plan(session, old, pipeline, expected, afresh)
        plan.afresh, plan.pinned = started_afresh, None
        session.fence()
        position = position if relearn else session.position_from("latest")
        _carry_out(session, plan, position, f"rollback to {version}", old)
        session.store.overrides.unpin()
        return plan


def _past_replays(session: AdminSession, position: Position) -> Position:
    """Skip past replays: the present configuration accepts their originals, which are about to be read again."""
    ends = positions.by_topic(session.cluster.ends(session.cluster.partitions([session.deployment.retries])))
    ahead = position.clustering_offsets
    return replace(position, offsets=position.offsets | ends, clustering_offsets=ahead and ahead | ends)


def _require_events(session: AdminSession, back: Loaded, newest: Loaded | None) -> None:
    """Raise unless Kafka still has all the events and labels since a version, so that they can be learned again."""
    cluster, position = session.cluster, back.header.position
    offsets = positions.offsets_of(position)
    is_replaced = identity.replaced_topics(position, session.topics)
    if is_replaced or any(oldest > offsets[tp] for tp, oldest in cluster.oldest(offsets).items()):
        raise ServiceError("Kafka no longer has all the events since that version; use --skip, or a later version")
    if newest and cluster.may_be_compacted(session.deployment.events):
        # Compaction leaves the oldest offset as it is, so only a count can tell.
        newest_offsets = positions.offsets_of(newest.header.position)
        ends = {tp: end for tp, end in newest_offsets.items() if tp[0] in session.deployment.inputs}
        starts = {tp: offsets.get(tp, 0) for tp in ends}
        read = newest.pipeline.events_seen - back.pipeline.events_seen
        then, now = session.store.blobs.summaries([back.chain[-1], newest.chain[-1]])
        if not (then and now and then.origin == now.origin):  # after a command, the counts do not compare
            read = sum(max(ends[tp] - start, 0) for tp, start in starts.items())
        left = count_events(session.deployment, cluster, cluster.clamp(starts), ends)
        if left < read:
            raise ServiceError(
                f"Kafka no longer has all the events since that version: compaction has left {left:,} of {read:,}; "
                "use --skip, or a later version"
            )


def resume(deployment: Deployment, has_same_records: bool = False) -> dict[str, int]:
    """Move the offsets that Kafka no longer has. Return how many were skipped, for the trainer and the scorers."""
    with open_session(deployment, may_move=True) as session:
        stored(session.store.load(), deployment)
        session.fence()
        old = stored(session.writer.load(), deployment)
        if has_same_records:
            session.topics = identity.assume_same(old.header.position, session.topics)
        position = positions.without_replaced_topics(old.header.position, session.topics)
        learned, skipped = _clamp(session, positions.offsets_of(position))
        ahead, _ = _clamp(session, positions.by_partition(position.clustering_offsets))
        group = deployment.named("scorer")
        committed = {tp: at for tp, at in session.cluster.committed(group)[0].items() if tp[0] in session.topics}
        scored, unscored = _clamp(session, committed)
        if scored != committed:
            session.cluster.commit(group, scored)
        position = replace(position, offsets=positions.by_topic(learned), clustering_offsets=positions.by_topic(ahead))
        session.commit(old.pipeline, replace(position, label_positions={}), "resume", old)
        return {"trainer": skipped, "scorer": unscored}


def _clamp(session: AdminSession, offsets: Offsets) -> tuple[Offsets, int]:
    moved = positions.clamped(session.cluster, session.deployment, offsets)
    return moved, sum(max(moved[tp] - offset, 0) for tp, offset in offsets.items())
