"""The sequential learner. `jts.sequential` is its public face."""
