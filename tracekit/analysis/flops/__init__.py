"""The arithmetic that operators did, from their recorded shapes."""
