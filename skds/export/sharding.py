"""Refusing batches that several processes would not share so that each row comes once."""

import sys

from skds.engine.options import Options
from skds.frameworks import keras, tensorflow

_SHARD_YOURSELF = (
    "Make the distribution with auto_shard_dataset=False, and pass shard=(rank, world)."
)


def _keras_sharding() -> tuple[bool, bool]:
    """Tell whether Keras trains in several processes, and whether it then shards data itself."""
    distribution = keras().distribution.distribution() if "keras" in sys.modules else None
    is_shared = getattr(distribution, "num_data_shards", 1) > 1
    return is_shared, is_shared and getattr(distribution, "auto_shard_dataset", False)


def refuse_automatic_sharding(options: Options, is_native: bool = False) -> None:
    """Refuse a stream of which a framework's own sharding would lose or repeat rows."""
    by_keras = _keras_sharding()[1]
    if by_keras and (is_native or options.shard is not None):
        raise ValueError(
            "Keras shards this stream among the processes itself, which would lose or repeat rows. "
            + _SHARD_YOURSELF
        )
    if options.lacks_seed and (by_keras or (not is_native and _is_in_tensorflow_cluster())):
        raise ValueError(
            "Each process keeps its share of every batch, so all must draw the same order, or "
            "rows would be lost. Pass the same int as rng= in each."
        )


def _is_in_tensorflow_cluster() -> bool:
    return "/job:" in tensorflow().config.list_logical_devices("CPU")[0].name


def refuse_unsharded(shard: object) -> None:
    """Refuse to train each of Keras's processes on all rows."""
    is_shared, by_keras = _keras_sharding()
    if is_shared and not by_keras and shard is None:
        raise ValueError(
            "Every process would train on all rows, since the distribution does not shard them. "
            "Pass shard=(rank, world), or shard=(0, 1) if each process has a set of its own."
        )
