"""Friend files: new columns for the rows of source files, in the same number and order."""
