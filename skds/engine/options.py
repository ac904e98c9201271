"""The options that loaders, datasets and ``kfeed`` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Generic, Literal, TypeAlias, TypedDict, get_args

from numpy.typing import DTypeLike

from skds.arguments import PathLike, whole_number
from skds.engine.collating import Widths
from skds.engine.orders.samplers import Sampler
from skds.engine.processing import Process
from skds.engine.transforms import AnySet, Transform
from skds.keys import ByKey, KeyLike, Keys, suggestion
from skds.randomness import RngLike
from skds.skdict import Value

NamedOrder: TypeAlias = Literal["auto", "lanes", "chunks"]
Shuffle: TypeAlias = bool | NamedOrder

_MOST_WORKERS = 1024


class LoaderOptions(TypedDict, Generic[AnySet], total=False):
    """The keywords as type checkers see them. `DSS.loader` documents each."""

    shuffle: Shuffle
    drop_remainder: bool
    sampler: Sampler[AnySet] | None
    stratify: Keys | Literal[False]
    process: ByKey[Process] | None
    transform: Transform[AnySet] | Sequence[Transform[AnySet]] | None
    workers: int
    threads: int
    shard: tuple[int, int] | None
    index: KeyLike
    training: bool
    steps_per_epoch: int | None
    initial_epoch: int
    cast_floats: DTypeLike | None
    pad: ByKey[Widths] | None
    cache: bool | PathLike | None
    cache_fraction: float
    cache_version: str | int | None


@dataclass(frozen=True)
class Options:
    """The same, checked and with their defaults."""

    batch_size: int
    rng: RngLike = None
    shuffle: Shuffle = "auto"
    drop_remainder: bool = False
    sampler: Sampler[Value] | None = None
    stratify: Keys | Literal[False] = None
    process: ByKey[Process] | None = None
    transform: Transform[Value] | Sequence[Transform[Value]] | None = None
    workers: int = 0
    threads: int = 0
    shard: tuple[int, int] | None = None
    index: KeyLike = None
    training: bool = True
    steps_per_epoch: int | None = None
    initial_epoch: int = 0
    cast_floats: DTypeLike | None = None
    pad: ByKey[Widths] | None = None
    cache: bool | PathLike | None = None
    cache_fraction: float = 1.0
    cache_version: str | int | None = None

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def of(cls, batch_size: int, rng: RngLike, given: Mapping[str, Value]) -> "Options":
        if unknown := [name for name in given if name not in cls.names()]:
            raise TypeError(
                f"There is no loader option {unknown[0]!r}.{suggestion(unknown, cls.names())} "
                f"The options are: {', '.join(cls.names())}."
            )
        options = cls(batch_size, rng, **given)
        if options.training and not options.shuffle and hasattr(options.sampler, "_in_lanes"):
            raise ValueError(
                "The sampler decides the order, so the rows cannot come in theirs. Leave out "
                "shuffle=False, or pass the sampler to predict() to get outputs beside their rows."
            )
        return options if options.training else options.for_inference()

    @property
    def is_stratified(self) -> bool:
        return self.stratify is not None and self.stratify is not False

    @property
    def lacks_seed(self) -> bool:
        """Whether another process with these options would draw another order."""
        is_random = self.training and (self.shuffle or self.sampler is not None)
        return bool(is_random) and not isinstance(self.rng, Integral)

    def for_inference(self) -> "Options":
        return replace(
            self,
            training=False,
            shuffle=False,
            drop_remainder=False,
            sampler=None,
            stratify=None,
            steps_per_epoch=None,
            initial_epoch=0,
        )

    def __post_init__(self) -> None:
        limits = {
            "batch_size": (1, None),
            "workers": (0, _MOST_WORKERS),
            "threads": (0, _MOST_WORKERS),
            "initial_epoch": (0, None),
        }
        if self.steps_per_epoch is not None:
            limits["steps_per_epoch"] = (1, None)
        for name, (least, most) in limits.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least, most))
        if self.workers and self.threads:
            raise ValueError("Functions run either in workers= or on threads=. Leave one out.")
        if self.shuffle not in (True, False, *get_args(NamedOrder)):
            raise ValueError(
                f"shuffle must be True, False or in {get_args(NamedOrder)}, got {self.shuffle!r}."
            )
        if self.sampler is not None and not hasattr(self.sampler, "bind"):
            raise TypeError(
                f"sampler needs a bind(data, batch_size, seed) method, got {self.sampler!r}."
            )
        refused = ("chunks",) if hasattr(self.sampler, "_in_lanes") else ("chunks", "lanes")
        if self.sampler is not None and self.shuffle in refused:
            raise ValueError(f"The sampler decides the order. Leave shuffle={self.shuffle!r} out.")
        if self.is_stratified and (self.sampler is not None or not self.shuffle):
            raise ValueError(
                "stratify= decides the order. It takes no sampler, and no shuffle=False."
            )
        if not 0 < self.cache_fraction <= 1:
            raise ValueError(f"cache_fraction must be in (0, 1], got {self.cache_fraction}.")
        if (self.cache or self.cache_fraction < 1) and not (self.cache and self.process):
            raise ValueError("A cache holds what process= returns: pass both cache= and process=.")
        if self.shard is not None:
            self._check_shard(self.shard)

    def _check_shard(self, shard: Sequence[int]) -> None:
        if not isinstance(shard, tuple | list) or len(shard) != 2:
            raise TypeError(f"shard must be (rank, world), got {shard!r}.")
        rank, world = whole_number("The rank", shard[0], 0), whole_number("The world", shard[1])
        if not rank < world <= self.batch_size:
            raise ValueError(
                f"shard=({rank}, {world}) needs rank < world <= batch_size, where batch_size "
                f"({self.batch_size}) counts the rows of all ranks."
            )
        if self.lacks_seed:
            raise ValueError(
                "All ranks must draw the same order, so shard= needs a shared seed: pass the "
                f"same int as rng= on each. Got rng={self.rng!r}."
            )
