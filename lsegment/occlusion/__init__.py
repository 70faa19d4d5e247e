"""Occlusion scores: which candidate is nearer the camera."""
