"""Starting points for any family, and the order of the kernels."""
