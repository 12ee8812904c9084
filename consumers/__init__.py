"""The service: trainer, scorer and evaluator over Kafka, Redis and Prometheus."""
