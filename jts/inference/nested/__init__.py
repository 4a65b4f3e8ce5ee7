"""Nested sampling of any prior and likelihood. `jts.nested` is its public face."""
