"""The promises of every learner, as checks. `python -m stream_learner.conformance KIND` runs them on a kind."""
