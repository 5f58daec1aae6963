"""A build: plan what is stale, have it computed, and publish."""
