"""The options that loaders, datasets and ``kfeed`` share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from skds.arguments import whole_number
from skds.keys import suggestion
from skds.randomness import RngLike


@dataclass(frozen=True)
class Options:
    """`DSS.loader` documents each field."""

    batch_size: int
    rng: RngLike = None
    shuffle: bool | str = True
    drop_remainder: bool = False
    sampler: Any = None
    process: Mapping[Any, Callable[[Any], Any]] | None = None
    transform: Any = None
    workers: int = 0
    shard: tuple[int, int] | None = None
    index: Any = None
    training: bool = True
    steps_per_epoch: int | None = None
    initial_epoch: int = 0
    cast_floats: Any = None
    cache: Any = None
    cache_fraction: float = 1.0
    cache_version: Any = None

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def of(cls, **given: Any) -> "Options":
        if unknown := [name for name in given if name not in cls.names()]:
            raise TypeError(
                f"There is no loader option {unknown[0]!r}.{suggestion(unknown, cls.names())} "
                f"The options are: {', '.join(cls.names())}."
            )
        options = cls(**given)
        return options if options.training else options.for_inference()

    def for_inference(self) -> "Options":
        return replace(
            self,
            training=False,
            shuffle=False,
            drop_remainder=False,
            sampler=None,
            steps_per_epoch=None,
            initial_epoch=0,
        )

    def __post_init__(self) -> None:
        counts = {"batch_size": 1, "workers": 0, "initial_epoch": 0}
        if self.steps_per_epoch is not None:
            counts["steps_per_epoch"] = 1
        for name, minimum in counts.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), minimum))
        if self.shuffle not in (True, False, "chunks"):
            raise ValueError(f'shuffle must be True, False or "chunks", got {self.shuffle!r}.')
        if self.sampler is not None and not hasattr(self.sampler, "bind"):
            raise TypeError(
                f"sampler needs a bind(data, batch_size, seed) method, got {self.sampler!r}."
            )
        if self.sampler is not None and self.shuffle == "chunks":
            raise ValueError('The sampler decides the order. Leave shuffle="chunks" out.')
        if not 0 < self.cache_fraction <= 1:
            raise ValueError(f"cache_fraction must be in (0, 1], got {self.cache_fraction}.")
        if (self.cache or self.cache_fraction < 1) and not (self.cache and self.process):
            raise ValueError("A cache holds what process= returns: pass both cache= and process=.")
        if self.shard is not None:
            self._check_shard(self.shard)

    def _check_shard(self, shard: Any) -> None:
        if not isinstance(shard, tuple | list) or len(shard) != 2:
            raise TypeError(f"shard must be (rank, world), got {shard!r}.")
        rank, world = whole_number("The rank", shard[0], 0), whole_number("The world", shard[1])
        if not rank < world <= self.batch_size:
            raise ValueError(
                f"shard=({rank}, {world}) needs rank < world <= batch_size, where batch_size "
                f"({self.batch_size}) counts the rows of all ranks."
            )
        is_random = self.training and (self.shuffle or self.sampler is not None)
        if is_random and not isinstance(self.rng, Integral):
            raise ValueError(
                "All ranks must draw the same order, so shard= needs a shared seed: pass the "
                f"same int as rng= on each. Got rng={self.rng!r}."
            )
