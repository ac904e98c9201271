"""The stages behind every way of getting batches: plan, read, cut, process and collate."""
