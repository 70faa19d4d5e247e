"""Detectors, one file per model family."""
