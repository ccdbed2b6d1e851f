"""Sweeps, their records, selection rules and statistics. Nothing here is about one paper."""
