"""Reading files where they lie, on disk or in an object store. One module for each format."""
