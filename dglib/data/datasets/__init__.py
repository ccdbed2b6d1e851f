"""torch Datasets, which are read lazily and keep their own transforms."""
