"""Registers and reviews."""
