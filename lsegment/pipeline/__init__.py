"""The stages of a run and its bookkeeping, free of Ray: actors and in-process runs call the same code."""
