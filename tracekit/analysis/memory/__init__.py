"""Who allocated memory, and who held it at the peak."""
