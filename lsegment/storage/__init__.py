"""Files, run folders, model folders and the cache."""
