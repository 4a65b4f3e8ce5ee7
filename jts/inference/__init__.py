"""Inference over arrays of series: the candidate bank, pooling, refinement and sample paths."""
