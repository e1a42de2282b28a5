"""Non-maximum suppression of one class in one image, for every target.

Each turn picks the best box that is left, and drops those that overlap it. Nothing is sorted: a detector's threshold
leaves few boxes, and the list of them shrinks with each turn.
"""

from collections.abc import Callable

from tvm import tirx

from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, equal, index
from relay_ops.topi.vision.detection import overlaps

# Combines a value of each of the threads that share a row, for all of them.
Across = Callable[[Expr, Callable[[Expr, Expr], Expr]], Expr]


def nms_row(builder: Builder, work: Work, row: Expr, left: Pointer, lane: Expr, lanes: int, across: Across) -> None:
    """The thread `lane` of `lanes` takes every so many boxes, and keeps its list at those places of `left`."""
    boxes, scores, most_overlap, least_score = work.inputs
    _, classes, length = scores.shape
    turns, none = work.output.shape[2], constant(-1, "int32")
    columns = int(boxes.shape[2])
    corners = boxes.pointer + tirx.truncdiv(row, classes) * length * columns
    marks, picks = scores.pointer + row * length, work.output.pointer + row * turns
    overlap, threshold = builder.let(most_overlap.pointer[0]), builder.let(least_score.pointer[0])
    count, best, top = builder.cell(index(0)), builder.cell(none), builder.cell(threshold)

    def box_of(number: Expr) -> list[Expr]:
        return [builder.let(corners[index(number) * columns + n]) for n in range(columns)]

    def keep(number: Expr) -> None:
        left[count.get() * lanes + lane] = number
        count.set(count.get() + 1)
        score = builder.let(marks[number])
        with builder.when(tirx.any(best.get() < 0, score > top.get())):
            best.set(number)
            top.set(score)

    def better(a: Expr, b: Expr) -> Expr:
        """Of equal scores, the earlier box."""
        first, second = (builder.let(marks[tirx.max(number, 0)]) for number in (a, b))
        wins = tirx.any(first > second, tirx.all(equal(first, second), a < b))
        return tirx.Select(tirx.any(b < 0, tirx.all(a >= 0, wins)), a, b)

    with builder.loop(ceil_divide(length - lane, lanes)) as i:
        number = builder.let(convert(i * lanes + lane, "int32"))
        score = builder.let(marks[number])
        with builder.when(score > threshold if work.parameters["thresholded"] else equal(score, score)):
            keep(number)
    with builder.loop(turns) as turn:
        picked, before = builder.let(across(best.get(), better)), builder.let(count.get())
        with builder.when(equal(lane, 0)):
            picks[turn] = picked
        count.set(index(0))
        best.set(none)
        with builder.when(picked >= 0):
            box = box_of(picked)
            with builder.loop(before) as i:
                number = builder.let(left[i * lanes + lane])
                with builder.when(tirx.Not(tirx.any(equal(number, picked), overlaps(box, box_of(number), overlap)))):
                    keep(number)
