"""JSON bytes, dicts, tables and files, turned into columns."""
