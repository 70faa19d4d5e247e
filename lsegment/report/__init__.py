"""One offline page for a run, a training or a sweep. `folders` has the two functions to call."""
