"""Examples that are numbers already."""
