"""Pages that work offline as one file, and HTML for notebooks."""
