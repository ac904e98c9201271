"""Translates what earlier versions stored into today's form, as it is loaded.

No other code knows of the past. ``docs/contributing.md`` says which file a change belongs in.
"""
