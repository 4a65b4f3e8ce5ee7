"""From the cells of a table, as people write them, to series."""
