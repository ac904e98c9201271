"""Named numpy arrays, split, balanced and fed to Keras, in memory or from disk."""

import importlib
from typing import TYPE_CHECKING

from skds.migrations.importing import moved_name as _moved_name
from skds.pickling import _unpickle  # noqa: F401  (Pickles name it here.)

if TYPE_CHECKING:
    from skds.columns.ragged import Ragged
    from skds.config.building import from_config
    from skds.config.registry import register
    from skds.display.summary import Summary
    from skds.engine.images import DecodeImage
    from skds.engine.orders.samplers import Buckets, ByLength, Proportional, Quotas, Sampler
    from skds.engine.processing import ProcessingError
    from skds.engine.transforms import RandomCrop, RandomFlip, training_only
    from skds.errors import SkdsWarning, StorageError
    from skds.loader import Loader
    from skds.profiling import profile
    from skds.recipe import Recipe
    from skds.sets.kinds import DSS, DSSDisk, DSSLazy
    from skds.skdict import SKDict
    from skds.slices import GetNextSlice
    from skds.stream import Stream

__version__ = "0.4.0"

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
    "RandomCrop",
    "RandomFlip",
    "Recipe",
    "SKDict",
    "Sampler",
    "SkdsWarning",
    "StorageError",
    "Stream",
    "Summary",
    "from_config",
    "profile",
    "register",
    "training_only",
]

# Each name is imported when it is first used, so that a worker process loads only what it needs.
_MODULES = {
    "columns.ragged": "Ragged",
    "config.building": "from_config register",
    "display.summary": "Summary",
    "engine.images": "DecodeImage",
    "engine.orders.samplers": "Buckets ByLength Proportional Quotas Sampler",
    "engine.processing": "ProcessingError",
    "engine.transforms": "RandomCrop RandomFlip training_only",
    "errors": "SkdsWarning StorageError",
    "loader": "Loader",
    "profiling": "profile",
    "recipe": "Recipe",
    "sets.kinds": "DSS DSSDisk DSSLazy",
    "skdict": "SKDict",
    "slices": "GetNextSlice",
    "stream": "Stream",
}

if not TYPE_CHECKING:  # Else any misspelt name would pass.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f"skds.{module}"), name)
                return globals()[name]
        return _moved_name(__name__, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
