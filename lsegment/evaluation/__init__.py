"""Panoptic quality and comparisons of it."""
