"""Data sets, their caches, and the batches drawn from them."""
