"""Measurements of speed and memory, and the checks that need a GPU."""
