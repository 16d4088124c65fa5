"""Copy a night's tables to the stores that applications read."""
