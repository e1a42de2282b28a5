"""The records of a section's table, which is a block of 64-bit words. One refers to another by its offset, or 0.

The same classes fill the table at build time, and read and write it in the driver's code.
"""

from __future__ import annotations

from typing import Any, ClassVar, Generic, Self, TypeVar

Kind = TypeVar("Kind", bound="Record")


class Record:
    SIZE: ClassVar[int] = 0

    def __init__(self, words: Any, at: Any) -> None:
        self.words, self.at = words, at

    def after(self, count: Any) -> Self:
        """Its neighbour in an array."""
        return type(self)(self.words, self.at + count * self.SIZE)

    def offset_of(self, field: str) -> Any:
        return self.at + vars(type(self))[field].offset


class _Field:
    size = 1

    def __set_name__(self, owner: type[Record], name: str) -> None:
        self.offset = owner.SIZE
        owner.SIZE += self.size


class _Word(_Field):
    def __get__(self, record: Record, owner: type) -> Any:
        return record.words[record.at + self.offset]

    def __set__(self, record: Record, value: Any) -> None:
        record.words[record.at + self.offset] = value


class Row(Record):
    """Some words, by their number."""

    def __getitem__(self, number: Any) -> Any:
        return self.words[self.at + number]

    def __setitem__(self, number: Any, value: Any) -> None:
        self.words[self.at + number] = value


class _Part(_Field, Generic[Kind]):
    def __init__(self, kind: type[Kind], size: int = 0) -> None:
        self.kind, self.size = kind, size or kind.SIZE

    def __get__(self, record: Record, owner: type) -> Kind:
        return self.kind(record.words, record.at + self.offset)


def _each_way() -> _Part[Row]:
    """A word each for images, rows and columns."""
    return _Part(Row, 3)


class Region(Record):
    start = _each_way()
    stop = _each_way()

    def length(self, way: Any) -> Any:
        return self.stop[way] - self.start[way]


class View(Record):
    """Memory that holds a part of a tensor: `extent` places each way, from `origin`."""

    address = _Word()
    origin = _each_way()
    extent = _each_way()


class DLTensor(Record):
    data = _Word()
    device = _Word()
    rank_and_dtype = _Word()
    shape = _Word()
    strides = _Word()
    byte_offset = _Word()


class Argument(Record):
    """A `TVMFFIAny`."""

    INTEGER, FLOAT, TENSOR, TENSOR_OBJECT = 1, 3, 7, 70

    kind = _Word()
    value = _Word()


class Operand(Record):
    """What a kernel reads or writes. Its tensor is [images, outer, rows, middle, columns, inner bytes]."""

    whole = _Part(View)
    outer = _Word()
    middle = _Word()
    inner = _Word()
    # The link that makes it, the link that it belongs to, and the next operand with the same source.
    source = _Word()
    reader = _Word()
    next_read = _Word()
    # The part that the next call takes, and the tensor that stands for that.
    span = _Part(Region)
    tensor = _Part(DLTensor)


class Link(Record):
    kernel = _Word()
    # Arrays: its inputs and then its frame, the kernel's arguments, and the values that its geometry needs.
    operands = _Word()
    input_count = _Word()
    arguments = _Word()
    argument_count = _Word()
    constants = _Word()
    # Its case in the section's geometry, or 0 if it runs whole.
    geometry = _Word()
    multiple = _each_way()
    preferred = _Word()
    # The bytes of its result and of its weights, and the cycles for one pixel.
    size = _Word()
    weights = _Word()
    cycles = _Word()
    # The input rows that one band shares with the next, and their bytes for each column.
    halo = _Word()
    halo_bytes = _Word()
    chain = _Word()
    first_read = _Word()
    escapes = _Word()
    must_hold = _Word()
    is_read_later = _Word()

    # Of a statistic. If it has one for each image, `images` counts them, and `count` is the elements of each.
    merge = _Word()
    dtype = _Word()
    images = _Word()
    count = _Word()
    # The link of a variance's mean, where its sums lie in a task's words, and the address of a band's own result.
    mean = _Word()
    sums = _Word()
    partial = _Word()

    # Whether its whole result is stored, where, and the last chain that reads it there.
    is_held = _Word()
    address = _Word()
    offset = _Word()
    last_use = _Word()
    # Whether the current chain computes it, and whether for its own sake.
    is_active = _Word()
    is_sink = _Word()

    # In the current tile: the part that it stores, the part that it computes, and how far it has come.
    own = _Part(Region)
    region = _Part(Region)
    done = _Word()
    band = _Word()
    # Where its first band ends. Until that is settled, the rows that a reader's first band needs of it.
    first_stop = _Word()
    first_rows = _Word()
    has_ring = _Word()
    ring = _Part(View)
    # The first row that its readers still need.
    kept = _Word()
    # The rows after which its ring wraps, or 0 if it slides.
    period = _Word()
    # Of its ring in any tile, the most rows: at once, left from earlier bands, and in one call. And a row's bytes.
    most_rows = _Word()
    most_kept = _Word()
    most_taken = _Word()
    row_bytes = _Word()

    @property
    def frame(self) -> Operand:
        return Operand(self.words, self.operands).after(self.input_count)


class Level(Record):
    """How high bands are."""

    # What one call of a kernel aims to touch on each thread.
    bytes = _Word()
    # The highest preferred multiple of rows that is heeded, and the most rows that are taken to make a halo seem small.
    heeded = _Word()
    rows = _Word()


class Cutting(Record):
    """One way to run a chain."""

    # Into how many parts the frames are cut, each way. Together they make the tiles.
    parts = _each_way()
    # The threads that take tiles, and those that share each kernel. One of the two is 1.
    tasks = _Word()
    sharers = _Word()
    # From 0. A higher one has lower bands.
    level = _Word()
    cycles = _Word()
    # The rows that the first link makes at a time.
    band = _Word()

    @property
    def tiles(self) -> Any:
        return self.parts[0] * self.parts[1] * self.parts[2]


class Chain(Record):
    first = _Word()
    last = _Word()
    # As in `Banding`. `shares` is -1 for None.
    rows = _Word()
    columns = _Word()
    holds = _Word()
    shares = _Word()
    band_kilobytes = _Word()
    chosen = _Part(Cutting)


class Head(Record):
    """The first record. Each task has its own copy of the table, followed by the sums of statistics."""

    size = _Word()
    # After the table come pairs of an offset and of the slot of the call's heap that has its value. Then comes the
    # offset for the address of each kernel and tensor that the program gives.
    patch_count = _Word()
    given_count = _Word()
    links = _Word()
    link_count = _Word()
    chains = _Word()
    chain_count = _Word()
    levels = _Word()
    level_count = _Word()
    geometry = _Word()
    # The text that ends a refusal, and this section's place among the model's.
    reason = _Word()
    number = _Word()
    section_count = _Word()

    # What a call needs: the workspace, of which held tensors take the start, and the words of one task and of all.
    workspace_bytes = _Word()
    held_bytes = _Word()
    capacity = _Word()
    task_words = _Word()
    all_words = _Word()
    device = _Word()
    threads = _Word()
    room = _Word()
    scratch = _Word()

    # The current chain, and the range of the links that it computes.
    chain = _Word()
    low = _Word()
    high = _Word()
    cutting = _Part(Cutting)
    # In a dry run no kernel is called, and rings grow as they must.
    is_dry = _Word()
    # This task's part of the workspace, how much of it rings and staging take, and the room for staging.
    base = _Word()
    bytes = _Word()
    staging = _Word()
    staging_bytes = _Word()
    spare_view = _Part(View)
    spare_region = _Part(Region)

    # The offset of the first task's table, which is told when any task fails.
    root = _Word()
    has_failed = _Word()
    clock = _Part(Row, 2)
    # In estimated cycles: all chains, those that are done, and one tile. Then the tiles that this task has done.
    all_cycles = _Word()
    done_cycles = _Word()
    tile_cycles = _Word()
    done_tiles = _Word()
