"""Localizing aerial photos on an orthophoto and a surface model."""
