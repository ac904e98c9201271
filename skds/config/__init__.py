"""Loaders described by a mapping or a TOML file."""
