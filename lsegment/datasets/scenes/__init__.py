"""Synthetic scenes: the ten shapes of section 3.7 of the thesis, and a cluttered street of them."""
