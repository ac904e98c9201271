"""What an entry can be (array, mapped file, ragged, lazy view) and how its rows are read."""
