"""The self-tuning classifier: candidates, their cross-validation, and the average of the best."""
