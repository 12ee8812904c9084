"""Records from Kafka in about time order, for the trainer and the evaluator."""
