"""One timeline layout, and one writer for each viewer."""
