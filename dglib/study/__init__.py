"""Sweeps, selection rules, statistics, reports, and the claims."""
