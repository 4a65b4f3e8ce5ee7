"""Inference for models whose series share blocks or parameters."""
