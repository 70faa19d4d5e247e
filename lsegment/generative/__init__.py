"""Generative models of objects and of background."""
