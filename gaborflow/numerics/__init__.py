"""Linear algebra on rows that need not fit in memory, and the engines that run it."""
