"""The formats of records and the containers of events, all of which are turned into the same grid of cells."""
