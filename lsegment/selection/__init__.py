"""Selectors: networks gather evidence once, then a cheap search decides."""
