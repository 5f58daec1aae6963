"""Detectors and classifiers that are trained on a region's own labels, on frozen DINOv2 features."""
