"""The verbs, as functions from columns to row numbers and lazy columns."""
