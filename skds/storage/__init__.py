"""The npy directory and its commit, scratch files, and other formats."""
