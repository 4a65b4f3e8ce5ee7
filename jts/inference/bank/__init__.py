"""The candidate bank: `weighing` by `filtering`, then `paths`, and `appending` for updates."""
