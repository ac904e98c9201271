"""Every size that bounds memory or divides work.

Other modules read these as ``budgets.NAME`` at the moment of use. So the tests can shrink them all
at once, and small files then reach every merge, eviction and spill.
"""

KB, MB = 1 << 10, 1 << 20

# Passes over whole columns.
PASS_BYTES = 8 * MB  # of the rows that are read at a time
CPU_CACHE_BYTES = MB  # of the rows that are worked on twice in a row
TILE_BYTES = 3 * MB  # of the columns that are stacked at a time
OFFSETS_CHECKED_AT_ONCE = 1 << 20
SEAMS_SEARCHED_AT_ONCE = 1 << 16
SORTED_TEXT_BYTES = 16 * MB  # longer columns of text are sorted a few characters at a time
COUNTED_LABELS = 1 << 22  # labels below this are counted rather than sorted
LONG_RUN_ITEMS = 256  # rows with this many items are copied as slices, with no index

# Blocks of batches.
FIRST_BLOCK_BYTES = 256 * KB  # small, so that the first batch comes soon
ARRAY_BYTES = 8 * KB  # that can be gathered in the time that it takes to begin on an array
BLOCK_BYTES = 16 * MB
TENSOR_BLOCK_BYTES = 16 * MB  # of the batches that go into TensorFlow in one call
TENSOR_BLOCK_BATCHES = 512

# Memory for gathered rows.
SMALL_BYTES = 64 * KB  # quicker to copy than to align or recycle
LARGEST_RECYCLED_BYTES = 40 * MB
IDLE_BYTES = 96 * MB  # kept for later blocks
SWEPT_BYTES = range(512 * KB, 8 * MB)  # arrays that are read through before a dense gather

# Files.
HELD_CHUNK_BYTES = 256 * MB  # of decoded chunks, in one pass
LOT_BYTES = 16 * MB  # of the chunks that are prepared in one call
PREPARED_AHEAD_BYTES = 96 * MB  # of the blocks whose chunks are prepared before they are due
SHARED_CHUNK_BYTES = 96 * MB  # of the stored chunks that several lots need
MERGED_CHUNK_BYTES = 1500 * KB  # neighbouring chunks are decoded together up to this size
REPEATED_CHUNK_BYTES = 2048 * MB  # decoding this much a second time gets a warning
WASTED_EPOCH_BYTES = 32 * MB  # decoding this much for few rows gets a hint
LABEL_BYTES = 64 * MB  # of the weights that a sampler keeps in memory, or a loader's likely labels
RUN_BYTES = 8 * MB  # of one read from a file with no chunks
BRIDGED_BYTES = 4 * KB  # reading a gap this small is cheaper than another call
PAGE_BYTES = 16 * KB  # metadata come in small reads, and a request for each would be slow
HELD_PAGES = 64
CHECKSUM_BYTES = 16 * MB
ROW_GROUP_BYTES = 2 * MB
HDF5_CHUNK_BYTES = 512 * KB  # of the chunks that to_hdf5 writes
COLUMN_CHUNK_BYTES = 16 * KB  # below this, a wide Parquet file would be mostly metadata
SMALLEST_HINTED_BYTES = MB  # the kernel's own read-ahead soon has all of a smaller mapping

# Reordering a mapped file in two passes.
STRETCH_BYTES = 512 * MB  # which should fit in the page cache
WIDEST_REORDERED_ROW = 16 * KB  # wider rows are read at random as fast as twice in order
INDEX_RUN_ROWS = 1 << 19

# What a set remembers of its rows. Past these, the calls that would need to know are refused.
MOST_RUNS = 1 << 18  # of neighbouring rows, in one table
LINEAGE_BYTES = 8 * MB  # that a save spends on the source rows of one table's patches or windows

# Quantiles. Changing these changes what is fitted on large columns.
QUANTILE_SUMMARY_VALUES = 1 << 14
EXACT_QUANTILE_VALUES = range(1 << 17, 1 << 20)  # for one feature
ALL_QUANTILE_VALUES = 1 << 25  # for all features of a pass

# These decide the order that a seed gives, and so they never change.
LANE_CHUNK_BYTES = 96 * MB  # of the chunks that all lanes are at
LANE_WINDOW_BYTES = 16 * MB
LANE_WINDOW_ROWS = 1 << 17
LANE_RUN_BYTES = 1400 * KB  # small chunks count as one up to this size
PINNED_BYTES = 64 * MB  # of the rows of oversampled groups, which stay in memory
LANE_FEWEST_RUNS = 384
SHUFFLED_RUN_BYTES = 256 * KB  # of shuffle="chunks"
STORED_PERMUTATION_ROWS = 1 << 22
UNCHUNKED_ROWS = 4096  # taken for a chunk, where arrays are joined to chunked files
HDF5_UNCHUNKED_ROWS = 1024  # taken for a chunk, where a dataset cannot be mapped
HDF5_UNCHUNKED_BYTES = 8 * MB  # or fewer rows, if they are larger than this
MOST_CHUNKS = 1 << 22  # of one array, past which neighbours count as one
CROPPED_CHUNK_BYTES = 32 * MB  # Larger chunks of rows are not held, but read crop by crop.
REQUEST_BYTES = range(64 * KB, MB)  # taken for a chunk, in a remote array

# Waiting for a server, in seconds.
RETRY_PAUSES = (0.05, 0.2, 0.5, 1.0, 2.0)
SILENCE_SECONDS = 30.0  # after which a try has failed
RETRY_SECONDS = 8.0  # from the first failure, after which no further try starts
