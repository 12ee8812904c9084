"""What tests and benchmarks share: a synthetic stream, a rig around real servers, and injected faults."""
