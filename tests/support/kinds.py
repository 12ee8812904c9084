"""Short ways to get a pipeline and a stream for any kind and task."""

from stream_learner.conformance.cases import Case


def maker(kind, task="binary", **settings):
    return Case(kind, task, settings).pipeline


def stream_for(model, size, seed=0):
    return Case("", model.task.name).events(size, seed)


def learn_in_batches(model, events, size):
    batches = (events[first : first + size] for first in range(0, len(events), size))
    return [record for batch in batches for record in model.learn(batch).to_dicts()]
