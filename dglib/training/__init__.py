"""Config and presets, the one training loop, checkpoints, and the saved run."""
