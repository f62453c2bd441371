"""Describe a fitted model, and compare rows with it."""
