"""The parts of the configuration's schema. They import nothing that they configure."""
