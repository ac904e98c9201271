"""Sets as text, HTML and plots."""
