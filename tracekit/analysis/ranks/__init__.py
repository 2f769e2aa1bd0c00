"""Many ranks: each is reduced to a small extract, and only the extracts are compared."""
