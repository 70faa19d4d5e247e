"""`lsegment tune` without its Ray parts: settings, the split, scored cases, and the result."""
