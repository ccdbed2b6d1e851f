"""Files, locks and signals, and the checks of what a folder holds."""
