"""Discriminative training in small batches, under a penalty that keeps most columns out of interactions."""

from zmixfw.trainers.sparse.trainer import SparseDiscriminative

__all__ = ["SparseDiscriminative"]
