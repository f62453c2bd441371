"""Discriminative training in small batches, under a penalty that keeps most columns out of interactions."""

from zmixfw.trainers.sparse.ascent import train_classifier

__all__ = ["train_classifier"]
