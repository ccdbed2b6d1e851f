"""Figures, widgets and pages. These serve the notebooks and the reports, and may change."""
