"""A study as tables, in each format."""
