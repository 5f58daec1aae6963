"""Ray: the launcher, placement, workers and dispatch."""
