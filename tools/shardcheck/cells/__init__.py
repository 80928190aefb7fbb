"""Clipping that stays right under sharding, for use in real training.

Only MindSpore's public API is used here, and importing this starts no virtual device.
"""

from shardcheck.cells.error_clip import ErrorClipByValue
from shardcheck.cells.policies import ClipByGlobalNorm, ClipByNorm, ClipByValue, NoClip
from shardcheck.cells.train_step import ClippedTrainStep

__all__ = [
    "ClipByGlobalNorm",
    "ClipByNorm",
    "ClipByValue",
    "ClippedTrainStep",
    "ErrorClipByValue",
    "NoClip",
]
