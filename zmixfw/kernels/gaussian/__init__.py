"""Gaussian, Student-t and factor kernels, with their prior and their passes over the rows."""
