"""Train one given model: from options and surveyed rows to a `Fitted` value."""
