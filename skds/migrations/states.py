"""Brings a loader's saved state up to today's version."""

from collections.abc import Iterator, Mapping

from skds.columns.base import Column, read
from skds.columns.kinds import map_items
from skds.columns.planning import chunked_bytes, roots
from skds.columns.source import Source
from skds.columns.stored import Stored
from skds.engine.feed import Feed
from skds.engine.fingerprints.samples import rows_digest, sampled_runs, without_padding
from skds.engine.orders.samplers import Quotas
from skds.keys import Key, key_order, show
from skds.migrations.digests import released_digest as digest
from skds.migrations.file_order import refuse_moved
from skds.skdict import Value


def upgraded_state(state: Mapping[str, Value], feed: Feed) -> Mapping[str, Value]:
    """Return a state of any earlier version as today's version would have saved it."""
    if state["version"] != 1:
        return state
    refuse_moved(feed.sources.values())
    settings = dict(state["settings"])
    settings.pop("spreading of fused groups", None)
    if settings.get("choice of rows") in (None, rows_digest(feed.sources, digest)):  # 0.2 had none.
        settings["choice of rows"] = feed.rows_digest
    if settings["data"] != feed.data_digest and settings["data"] in _data_digests(feed.sources):
        settings["data"] = feed.data_digest
    # Orders in lanes, stratified ones and quotas that are met over several batches were redrawn.
    is_redrawn = settings["shuffle"] == "lanes" or settings.get("stratify") is not None
    if isinstance(sampler := feed.options.sampler, Quotas):
        size = feed.options.batch_size
        is_redrawn |= any(quota < 1 and quota * size % 1 for quota in sampler.counts.values())
    return {**state, "version": 2, "settings": settings, "is_order_gone": is_redrawn}


def _data_digests(columns: Mapping[Key, Column]) -> Iterator[str]:
    """Yield each release's digest. 0.1 saw the padding of records, and 0.2 the sizes of folders."""

    def mark(source: Source, release: int) -> object:
        return 4096 if source.is_folder and release != 2 else source.fingerprint

    def sampled(column: Column, release: int) -> list[str]:
        if chunked_bytes(column):
            marks = [mark(r.source, release) for r in roots(column) if isinstance(r, Stored)]
            return [digest((column.shape, str(column.dtype), marks))]
        blocks = (read(column, run) for run in sampled_runs(column))
        return [digest(b if release == 1 else map_items(without_padding, b)) for b in blocks]

    keys = sorted(columns, key=key_order)
    for release in (1, 2, 3):
        yield digest([(show(key), sampled(columns[key], release)) for key in keys])
