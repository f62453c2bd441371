"""The search for a clustering: its count, its family and the layout of its columns."""
