"""Files and stores, whatever their format: paths, commits, scratch files and requests."""
