"""Batches of rows, threads and compiled loops."""
