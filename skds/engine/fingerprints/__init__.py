"""Digests that tell, in any process, whether values, functions or views are still the same."""
