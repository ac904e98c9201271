"""Named numpy arrays, split, balanced and fed to Keras, in memory or from disk."""

from skds.columns.ragged import Ragged
from skds.config.building import from_config
from skds.config.registry import register
from skds.display.summary import Summary
from skds.engine.images import DecodeImage
from skds.engine.processing import ProcessingError
from skds.engine.samplers import Buckets, ByLength, Proportional, Quotas, Sampler
from skds.engine.transforms import RandomFlip, training_only
from skds.errors import SkdsWarning, StorageError
from skds.loader import Loader
from skds.ops.rows import out_of_fold
from skds.ops.scaling import Scaler
from skds.recipe import Recipe
from skds.sets.kinds import DSS, DSSDisk, DSSLazy
from skds.skdict import SKDict
from skds.slices import GetNextSlice
from skds.stream import Stream

__version__ = "0.1.0"

__all__ = [
    "DSS",
    "Buckets",
    "ByLength",
    "DSSDisk",
    "DSSLazy",
    "DecodeImage",
    "GetNextSlice",
    "Loader",
    "ProcessingError",
    "Proportional",
    "Quotas",
    "Ragged",
    "RandomFlip",
    "Recipe",
    "SKDict",
    "Sampler",
    "Scaler",
    "SkdsWarning",
    "StorageError",
    "Stream",
    "Summary",
    "from_config",
    "out_of_fold",
    "register",
    "training_only",
]
