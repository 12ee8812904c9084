"""Events in any format, decoded into batches of typed columns."""
