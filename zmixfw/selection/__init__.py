"""Choose whatever the user left open, by trying candidates."""
