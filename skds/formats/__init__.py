"""File formats and the tables of other libraries. Each is read and written in one place."""
