"""The orders in which an epoch gives rows. Each is an `Ordering`, in a file of its own."""
