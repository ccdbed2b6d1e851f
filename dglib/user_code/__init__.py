"""A user's own methods and networks: loading them from a file, and noticing an edit."""
