"""Nested sampling on the unit cube: `compression` by `walks`, then a `bridge` to a `mixture`."""
