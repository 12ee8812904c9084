"""Work on data that can be read more than once: fitting, validation, reports and `init`."""
