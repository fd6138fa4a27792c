"""Measures a GPU, and keeps a profile of it for later contexts. This is what `mlgraph tune` calls.

Nothing else ever times a kernel to choose it, so with one profile the same input always gives the same bits.
"""

from mlgraph.tuner.api import Gain, Outcome, Status, status, tune, undo

__all__ = ["Gain", "Outcome", "Status", "status", "tune", "undo"]
