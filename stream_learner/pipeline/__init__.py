"""The `Pipeline`, which takes events through decoder, encoder and learners to prediction records."""
