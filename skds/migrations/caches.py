"""What the loader's caches of skds 0.1 to 0.3 hold. They are recognised, and built anew."""

# The entry that held their fingerprints.
CACHE_STAMP = frozenset({"skds-cache-fingerprints"})
