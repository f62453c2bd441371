"""A clustering that chooses its own number of clusters, and their family."""
