"""Times a model that it calls itself."""
