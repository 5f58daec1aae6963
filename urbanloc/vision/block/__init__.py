"""Solves a flight or a walk as one block, tied to the map through the photos that were localized on it."""
