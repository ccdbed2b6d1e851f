"""The two papers: their experiments, published figures and claims, and the verdicts."""
