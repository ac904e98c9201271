"""The steps of recipes: what each learns from the training rows, and what it then does."""
