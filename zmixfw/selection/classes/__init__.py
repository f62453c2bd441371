"""The search for a classifier: its family, its scheme, its size and how long it trains."""
