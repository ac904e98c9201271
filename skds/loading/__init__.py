"""The engine behind every way of getting batches: choose rows, gather them, process them."""
