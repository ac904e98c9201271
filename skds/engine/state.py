"""A loader's position, and its saved form."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from numbers import Integral

from skds.arguments import whole_number
from skds.columns.base import row_numbers
from skds.engine.feed import Feed
from skds.engine.fingerprints.values import digest
from skds.engine.schedule import Schedule
from skds.errors import warn
from skds.keys import Keys, keyify, listing, show
from skds.migrations.states import upgraded_state
from skds.skdict import Value

_VERSION = 2
_COMPARED_ROWS = 4096


@dataclass
class Position:
    epoch: int = 0
    step: int = 0
    global_step: int = 0
    replay: list[int] = field(default_factory=list)
    may_replay: bool = True  # false right after a replayed batch

    @property
    def is_within_epoch(self) -> bool:
        return self.step > 0 or not self.may_replay

    def advance(self, steps: int) -> None:
        self.step, self.global_step = self.step + steps, self.global_step + steps
        self.may_replay = True

    def pass_replay(self, rows: int) -> None:
        del self.replay[:rows]
        self.global_step, self.may_replay = self.global_step + 1, False

    def end_epoch(self) -> None:
        self.epoch, self.step, self.may_replay = self.epoch + 1, 0, True


def _settings(feed: Feed, schedule: Schedule) -> dict[str, Value]:
    """All that decides which rows come when, from the plainest to the most indirect."""
    options = feed.options
    return {
        "rows": feed.count,
        "data": feed.data_digest,
        "choice of rows": feed.rows_digest,
        "batch_size": options.batch_size,
        "shuffle": schedule.shuffle,
        "drop_remainder": bool(options.drop_remainder),
        "steps_per_epoch": options.steps_per_epoch,
        "sampler": None if options.sampler is None else type(options.sampler).__name__,
        "stratify": _names(options.stratify) if options.is_stratified else None,
        "batches": schedule.steps,
        "seed": schedule.seed,
        "order": digest(schedule.opening_rows(_COMPARED_ROWS)),
    }


def _names(keys: Keys) -> str:
    return listing(show(keyify(key)) for key in (keys if isinstance(keys, list) else [keys]))


def saved(feed: Feed, position: Position) -> dict[str, Value]:
    return {"version": _VERSION, **asdict(position), "settings": _settings(feed, feed.schedule)}


def restored(feed: Feed, state: Mapping[str, Value]) -> Position:
    """The position in `state`. The feed changes only if all of it fits."""
    try:
        state = upgraded_state(state, feed)
        if state["version"] != _VERSION:
            raise ValueError(f"The state has version {state['version']!r}. Upgrade skds.")
        position = Position(**{item.name: state[item.name] for item in fields(Position)})
        settings, seed = dict(state["settings"]), state["settings"]["seed"]
    except (KeyError, TypeError) as error:
        raise ValueError(f"This is not what state_dict() returns ({error!r}).") from error
    schedule = feed.schedule
    seed = schedule.seed if isinstance(feed.options.rng, Integral) else seed
    if seed != schedule.seed:
        schedule = feed.schedule_for(seed)
    is_order_gone = state.get("is_order_gone", False)
    for name, own in _settings(feed, schedule).items():
        if name == "seed" and settings[name] != own:  # Users never see the seed that rng gives.
            raise ValueError(
                "The state is from other data or settings: its seed is that of another rng. Pass "
                "the same, or leave rng out to take the state's."
            )
        if settings.get(name) != own and not (is_order_gone and name == "order"):
            raise ValueError(
                f"The state is from other data or settings: its {name} is {settings.get(name)!r}, "
                f"and this loader's {own!r}. Make the loader as it was made then."
            )
    for name in ("epoch", "step", "global_step"):
        whole_number(f"The state's {name}", getattr(position, name), 0)
    if position.step >= max(1, schedule.steps):
        raise ValueError(f"The state's step {position.step} is past the end of an epoch.")
    position.replay = row_numbers(position.replay, feed.count).tolist()
    if is_order_gone and position.step:
        warn(
            f"The state is from a version of skds with another order for these batches, so epoch "
            f"{position.epoch} starts again. Its first {position.step:,} steps are done anew."
        )
        position.step, position.global_step = 0, position.global_step - position.step
    feed.use(schedule)
    return position
