"""Derives the table of `convoy hipify` from the vendors' headers."""
