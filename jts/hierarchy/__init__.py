"""Hierarchies of series: their nodes, their sums, and the reconciliation of forecasts."""
