"""A LightningModule without Lightning's `Trainer`. Nothing here imports Lightning itself."""

from .hooks import base_of
from .model import LightningModel

__all__ = ["LightningModel", "base_of"]
