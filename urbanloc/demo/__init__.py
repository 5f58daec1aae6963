"""A generated town and its truth."""
