"""One result in, one format out."""
