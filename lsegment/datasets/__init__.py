"""Sources of images and truth, one file per format."""
