"""From what users pass to `fit` and `predict`, to numeric rows."""
