"""Programs with loops, as Relay text, and inputs for each."""

import numpy as np

import relay_ops as relay


def floats(*shape):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype("float32")


def counts(*numbers):
    return [{"n": np.int32(number)} for number in numbers]


PROGRAMS = {
    "tail": (
        """
        def @sum(%i: int32, %total: int32) { if (%i == 0) { %total } else { @sum(%i - 1, %total + %i) } }
        def @main(%n: int32) { @sum(%n, 0) }
        """,
        counts(0, 1, 300),
    ),
    "not tail": (
        """
        def @fib(%i: int32) -> int32 { if (%i < 2) { %i } else { @fib(%i - 1) + @fib(%i - 2) } }
        def @ack(%m, %n) {
          if (%m == 0) { %n + 1 } else if (%n == 0) { @ack(%m - 1, 1) } else { @ack(%m - 1, @ack(%m, %n - 1)) }
        }
        def @range(%i: int32) {
          if (%i == 0) { zeros(shape=[0], dtype="int32") }
          else { concatenate((@range(%i - 1), reshape(%i, newshape=[1]))) }
        }
        def @main(%n: int32) { (@fib(%n), @ack(2, %n), @range(%n)) }
        """,
        counts(0, 1, 9),
    ),
    "mutual": (
        """
        def @even(%i: int32) { if (%i == 0) { True } else { @odd(%i - 1) } }
        def @odd(%i: int32) { if (%i == 0) { False } else { @even(%i - 1) } }
        def @main(%n: int32) {
          let %base = %n * 2;
          let %outer = fn (%i: int32) {
            let %inner = fn (%j: int32, %sum: int32) {
              if (%j < %i) { %inner(%j + 1, %sum + %n) } else { %sum + %outer(%i - 1) }
            };
            if (%i > 0) { %inner(0, 0) } else { %base }
          };
          (@even(%n), %outer(%n))
        }
        """,
        counts(0, 7, 12),
    ),
    "growing": (
        """
        def @main(%n: int32, %x: Tensor[(?, ?), float32]) {
          let %loop = fn (%i: int32, %state: (Tensor[(?, ?), float32], Tensor[(?, ?), float32]), %before) {
            if (%i < %n) {
              %rows = concatenate((%state.0, %x * cast(%i, dtype="float32"), %x));
              %loop(%i + 1, (%rows, concatenate((%state.1, %x), axis=1)), %state.0)
            } else { (%state.0, %state.1, %before) }
          };
          %loop(0, (%x, %x), %x)
        }
        """,
        [{"n": np.int32(n), "x": floats(*shape)} for n, shape in [(0, (2, 3)), (40, (1, 5)), (3, (0, 2)), (5, (3, 1))]],
    ),
    "nested": (
        """
        def @main(%n: int32, %x: Tensor[(?, 4), float32]) {
          let %outer = fn (%i: int32, %a, %b) {
            let %inner = fn (%j: int32, %c) {
              if (%j < %i) { %inner(%j + 1, concatenate((%c, take(%x, [0], axis=0)))) } else { %c }
            };
            if (%i < %n) {
              if (sum(%a) > 0f) { %outer(%i + 1, %b, %a - 1f) }
              else { %outer(%i + 1, %b + sum(%inner(0, %a) + %inner(0, %b), axis=[0]), abs(%x) + %a) }
            } else { (%a, %b) }
          };
          if (%n > 5) { (%x, -1f * %x) } else { %outer(0, %x, %x + 1f) }
        }
        """.replace("[0], axis", 'zeros(shape=[1], dtype="int32"), axis'),
        [{"n": np.int32(n), "x": floats(rows, 4)} for n, rows in [(0, 2), (5, 3), (4, 1), (6, 2)]],
    ),
    "carried twice": (
        """
        def @main(%n: int32, %x: Tensor[(?), float32]) {
          let %loop = fn (%i: int32, %now, %last, %before, %other) {
            %next = %now + %before;
            if (%i < %n) { %loop(%i + 1, %next, reshape(%now, newshape=[-1]), %last, reverse(%other, axis=0) + %last) }
            else { (%now, %last, %before, %other) }
          };
          %loop(0, %x, %x, %x, %x)
        }
        """,
        [{"n": np.int32(n), "x": floats(5)} for n in (0, 8, 1, 2, 3)],
    ),
    "in a branch": (
        """
        def @grow(%i: int32, %x, %y) { if (%i > 0) { @grow(%i - 1, concatenate((%x, %y)), %y) } else { %x } }
        def @main(%n: int32, %x: Tensor[(?), float32], %y: Tensor[(?), float32]) {
          %grown = if (%n > 1) { @grow(%n, %x, %x) } else { %x };
          %grown + %y * (2f + 1f)
        }
        """,
        [{"n": np.int32(n), "x": floats(2), "y": floats(length)} for n, length in [(0, 2), (3, 8), (2, 1)]],
    ),
    "shrinking": (
        """
        def @halve(%x: Tensor[(?), float32]) {
          if (take(shape_of(%x), 0) > 1) { @halve(strided_slice(%x, begin=[0], end=[1000], strides=[2]) + 1f) }
          else { %x }
        }
        def @main(%x: Tensor[(?), float32]) { @halve(%x) }
        """,
        [{"x": floats(length)} for length in (1, 37, 0)],
    ),
}


def program(name):
    text, runs = PROGRAMS[name]
    return relay.parse(text), runs
