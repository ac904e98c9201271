"""The classes that users hold: signatures, docstrings and delegation, one topic a file."""
