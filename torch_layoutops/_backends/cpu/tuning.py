"""Every number that the CPU planners owe to measuring, with its reason. None changes a result.

Read them as `tuning.NAME`, so that benchmarks/ablate.py can change them. "Off" is the value that
switches a trick off.
"""

KIB, MIB = 1 << 10, 1 << 20

# The machine

VECTOR_BYTES = 32  # the widest that every kind of step has; AVX-512's is a line
L1_WAYS, L1_WAY_BYTES = 8, 4 * KIB  # addresses this far apart compete for the ways of one set
STREAM_BYTES = KIB  # a run this long is a stream to the hardware, and a gap this long ends one
MOST_STREAMS = 16  # that the hardware follows
THREAD_BYTES = 128 * KIB  # the traffic that is worth waking one more thread for

# Earning a tuned plan, and its limits

# Tuning takes about as long as a plain plan loses on this much traffic. Waiting until then costs
# at most twice what knowing the future would.
EARNING_BYTES = 32 * MIB
LEAST_CALL_BYTES = 512 * KIB  # a smaller call counts as this much
MOST_STEPS = 200  # that planning a call may make, or as much other work, before it gives up
STEP_ROWS = 200  # of a list: as much work as a step
TABLE_STEPS, TABLES_UNTIL_STEPS = 8, 40  # a nest's table is as much work as so many, and optional
MOST_PLAN_BYTES = 100 * KIB
MOST_HELD_BYTES = 16 * MIB  # of all tuned plans together
MOST_SCRATCH_BYTES = MIB  # about; for each thread

# Tiles

TILE_BYTES = 16 * KIB  # its input and output stay in L1 together
# One that reuses nothing may be larger, as long as many threads still get even shares.
LONG_TILE_BYTES, LEAST_LONG_TILES = 128 * KIB, 128
STREAMED_WRITE_BYTES = 256  # the shortest run that a streaming tile writes on its own
WHOLE_PIXELS = 32  # of a few channels each: a tile takes a multiple, which a table's unit divides
LEAST_ROW_BYTES = 512  # a row is cut only down to this, so that its edges stay a small part

# Plain plans

PLAIN_TILE_BYTES = 32 * KIB  # larger than the others, since each of its boxes has to be found
PLAIN_READ_BYTES = 128  # of the input in a row, before a tile grows in the output's order
PLAIN_PLANE_BYTES = 256 * KIB  # of one plane's running sums: a cut one has shorter runs
# A fold of tokens takes channels together until a window has so many rows of taps, to pay for
# finding it. It works on a few rows of sums at a time, so its planes may take twice the bytes.
PLAIN_TOKEN_ROWS = 128
PLAIN_TOKENS_AHEAD = 3  # that it prefetches, since it reads only a part of each
PLAIN_ROW_CELLS = PLAIN_PLANE_BYTES // 4  # the most that a row of a tile has
PLAIN_FEW_WINDOWS = 8  # in such a row: with fewer, runs follow the taps, dense or not
PLAIN_LEAST_RUN = 32  # of cells that lie apart in the image, each run of which is a step
ANY_SIZE_BYTES = 8 * MIB  # of traffic: beside more, the full checks cost nothing. Off: 0
ANY_SIZE_BLOCKS = 128  # of a matrix's rows in a tile, which is one fractal tall
EDGE_BYTES = 16  # the widest that rides along with its row, in half a vector. Off: 0

# Folds. A tile must be large enough to pay for starting its steps.
# Its columns are read once, and need not stay in L1: smaller bands gain nothing even on a small L2.

MOST_TERMS = 64  # of a pixel, gathered in a register. More are added faster in the columns' order
# Tokens are added where they lie if each has so many rows of taps, and a row has so many bytes.
# Others do better transposed first.
LEAST_TOKEN_ROWS, LEAST_TAPS_BYTES = 16, 14
FOLD_BAND_BYTES = 192 * KIB  # a larger plane is cut into bands
FOLD_STAGED_BAND_BYTES = 320 * KIB  # for transposed columns: wider ones overflow L2
FOLD_STAGED_READ_BYTES = 256  # from each window: short runs come slowly from memory
FOLD_PLANES_BYTES = 32 * KIB  # smaller planes are taken together, but staged ones stay in L1
FOLD_ROW_BYTES = 256  # a shorter row counts as this much, which keeps the list of rows short
LONG_WINDOW_BYTES = 32 * KIB  # a band could not hold a vector's worth of such windows
MOST_ZIPPED_STRIDE = 16  # beyond it, interleaving the phases costs more than thin ones do

# Unfolds

UNFOLD_BAND_BYTES = 32 * KIB  # of one plane in scratch: what is read several times stays in L1
UNFOLD_WIDE_BAND_BYTES = 256 * KIB  # of a line of channels: in L2, so that columns are streams
UNFOLD_ACROSS_BAND_BYTES = 64 * KIB
UNFOLD_PLANES_BYTES = 32 * KIB  # planes with fewer columns than this are taken together
# Shorter rows do better across planes: from a planar image, and from channels_last.
SHORT_ROW_BYTES, SHORT_ROW_ELEMS = 24, 16

# Pads. With more source rows than this, a transpose's tile outgrows its share of L2.

MOST_LISTED_CELLS = 1280

# Transposes and zips

LEAST_MATRIX_BYTES = 4 * KIB  # starting on a smaller one costs more than a list of its rows
MOST_HELD_ROWS = 128  # a line of each stays in L1, beside the output
HEAVY_ZIP_BYTES = 512  # one of this many hides the start of its loop, and keeps the output's order

# Prefetching what is in cache costs about a tenth, and saves up to two thirds where it is not. So
# it starts at some amount of traffic: soonest for sums, which have load slots to spare. A pad's
# rows take twice as long without it on a Xeon whose L3 is busy. Measure with a fresh output for
# each call: glibc alternates between two, so one that a benchmark reuses is warmer than a user's.
# Nothing is gained by bursts of prefetches, by fetching a tile's lines in address order, by non-
# temporal stores, by staging the output in scratch, or by populating fresh pages in advance.

PREFETCH_SUMS_BYTES = MIB
PREFETCH_SCATTERED_BYTES = 4 * MIB
PREFETCH_COLD_BYTES = 8 * MIB
PREFETCH_RUNS_BYTES = 4 * MIB
# An AMD core's own prefetcher is up to a third faster than ours, for a pad's rows and for a call
# that stays in L3. Ours still gains on short runs: in sums, and in the first of two passes.
AMD_FETCHES_BYTES = 20 * MIB  # Off: 0
RUNS_AHEAD_BYTES = 8 * KIB  # along a stream. An unfold's next tile may be too far off to stay

# AVX-512's tables. Plain runs gain nothing from 512-bit registers.

TABLE_PLANE_BYTES = 96 * KIB  # of a fold's columns: a larger table outgrows MOST_PLAN_BYTES
TABLE_TILE_BYTES = 64 * KIB  # small planes are taken together,
TABLE_PLANES = 4  # and a few of any size, to share the cost of reading the table
TABLE_FOLD_PLANES = 2  # each of which is a stream for every tap
TABLE_ROW_BYTES = 32  # of windows: longer rows unfold, and fold with a stride, as fast without
TABLE_STRIDE = 4  # a line of one phase takes about this many moves; twice it for short rows
TABLE_PAD_BYTES, TABLE_GROUP_BYTES = 32 * KIB, 8 * KIB  # of one plane, and of several
TABLE_PAD_ROW_BYTES = 256  # a longer row goes faster whole; so does a line of narrow items
TABLE_UNIT_LINES = 256  # of the part of a nest that a table spells out
TABLE_THIN_STEPS = 4  # so few do not pay for a loop of their own
TABLE_MOVES = 4.5  # for a line, on average
TABLE_RIVALLED_MOVES = 3  # where a transpose would have whole vectors to work on

# Sums of products. A tile's scratch stays in L2, and the rows that its taps share in L1.

PRODUCT_TILE_BYTES = 512 * KIB
PRODUCT_CHANNELS = 16  # in a round
PRODUCT_STREAMS = 64  # planes of weights in a round of sets. More would each be a short run
PRODUCT_ROW_CELLS = 256  # longer rows are cut first, so that a tile has several to share its halo
PRODUCT_LEAST_TILES, PRODUCT_LEAST_ROWS = 8, 8  # for even shares, tiles are cut down to so few rows
MOST_PRODUCT_TERMS = 4096  # of taps times sets. Each is listed, and has a plane in scratch

# A resize gathers the columns that it reads where the source has so many for each. Below that, it
# is quicker to convert whole rows in vectors.
PICKING_RATIO = 6
