"""A program in the making, with the value of each of its expressions under two sets of inputs.

Knowing the values is what makes a drawn call valid: a signature reads the real sizes and picks operands to suit both.
"""

import random

import numpy as np

import relay_ops as relay
from tests import reference

SCALES = (0.2, 4.0)
# Ratios that put outputs exactly on pixels and on ties, and that schedules treat specially.
ROUND_SCALES = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 2.0, 2.5, 3.0, 4.0)


class Unsuitable(Exception):
    """The call being drawn breaks a constraint, so another is drawn in its place."""


def require(condition):
    if not condition:
        raise Unsuitable


class Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.runs = ({}, {})
        self.chain = []  # the tensors so far, each computed from the one before
        self.usual_layout = self.choice(["first", "first", "last", "last", "packed"])
        self.is_static = self.chance(0.25)  # whether the first input has one shape, and no input is freed by chance
        self.texture = self.choice(["plain", "plain", "plain", "sparse", "holes", "wide", "spikes"])
        self._inputs = 0

    def chance(self, probability=0.5):
        return self.random() < probability

    def values(self, expr):
        return [reference.evaluate(expr, run) for run in self.runs]

    def shapes(self, expr):
        return [value.shape for value in self.values(expr)]

    def dtype(self, expr):
        return self.values(expr)[0].dtype.name

    def rank(self, expr):
        return self.values(expr)[0].ndim

    def steady(self, expr, axis):
        """The length of an axis, which must be the same under both sets of inputs."""
        first, second = (shape[axis] for shape in self.shapes(expr))
        require(first == second)
        return first

    def input(self, arrays, name="x", *, free=0.0):
        """A new input. Dims that differ between its two values are `Any`, as are others with probability `free`."""
        first, second = arrays
        dims = zip(first.shape, second.shape, strict=True)
        shape = [relay.Any() if a != b or self.chance(0 if self.is_static else free) else a for a, b in dims]
        variable = relay.var(f"{name}{self._inputs}", shape=shape, dtype=first.dtype.name)
        self._inputs += 1
        for run, array in zip(self.runs, arrays, strict=True):
            run[variable] = array
        return variable

    def operand(self, values, dtype, name):
        """A tensor with these two values: an input or, if they are equal, perhaps a constant."""
        first, second = (np.array(value, dtype) for value in values)
        if np.array_equal(first, second) and self.chance():
            return relay.const(first)
        return self.input((first, second), name)

    def data(self, shape, dtype):
        generator = np.random.default_rng(self.getrandbits(64))
        if dtype == "bool":
            return np.asarray(generator.random(shape) < 0.5)
        if "float" in dtype:
            return np.asarray(generator.standard_normal(shape) * self.choice([1, 1, 30]), dtype)
        limits, reach = np.iinfo(dtype), self.choice([10, 255, 2**40])
        return np.asarray(generator.integers(max(limits.min, -reach), min(limits.max, reach), shape, dtype, True))

    def image(self, shape, dtype):
        """Data of this draft's texture: mostly zeros, with holes, of any magnitude or with a few spikes."""
        data, generator = self.data(shape, dtype), np.random.default_rng(self.getrandbits(64))
        if self.texture == "sparse":
            data[generator.random(shape) < 0.9] = 0
        elif self.texture == "holes":
            for axis in self.sample(range(len(shape)), 2):
                start = self.randrange(shape[axis])
                np.moveaxis(data, axis, 0)[start : start + shape[axis] // 2] = 0
        elif self.texture == "wide" and "float" in dtype:
            orders = 2 if dtype == "float16" else 6
            data *= (10 ** generator.uniform(-orders, orders, shape)).astype(dtype)
        elif self.texture == "spikes" and "float" in dtype:
            data[generator.random(shape) < 0.002] = -9999
        return data

    def constant(self, shape, dtype):
        return relay.const(self.data(shape, dtype))

    def layout(self, expr, names, *, packs=True):
        """A layout for `expr` with N, C and the spatial axes `names`, and the positions of those."""
        axes = ["N", *names, "C"] if self.usual_layout == "last" else ["N", "C", *names]
        if self.chance(0.1):
            self.shuffle(axes)
        positions = [axes.index(name) for name in names]
        if self.rank(expr) != len(axes):
            require(packs and self.rank(expr) == len(axes) + 1)
            require(self.usual_layout == "packed" or self.chance(0.1))
            axes.append(f"{self.steady(expr, -1)}{self.choice('cccn')}")
        return "".join(axes), positions

    def lengths(self, expr, axes):
        return [[shape[axis] for axis in axes] for shape in self.shapes(expr)]

    def scales(self, lengths, low=SCALES[0]):
        """A scale for each length that leaves at least one pixel, whatever the size rule and the scale's dtype."""
        kind = self.choice(["uniform", "round", "round", "mixed"])
        common, scales = self.choice(ROUND_SCALES), []
        for length in lengths:
            scale = {"uniform": self.uniform(*SCALES), "round": common, "mixed": self.choice(ROUND_SCALES)}[kind]
            scales.append(scale if length * scale >= 1.01 and scale >= low else self.uniform(1.01, SCALES[1]))
        return scales

    def fixed_scales(self, expr, axes, low=SCALES[0]):
        return self.scales(list(map(min, *self.lengths(expr, axes))), low)

    def scale_pair(self, expr, axes, low=SCALES[0]):
        if self.chance(0.3):
            return [self.fixed_scales(expr, axes, low)] * 2
        return [self.scales(lengths, low) for lengths in self.lengths(expr, axes)]

    def sizes(self, lengths):
        pairs = zip(lengths, self.scales(lengths), strict=True)
        return [1 if self.chance(0.05) else int(length * scale) for length, scale in pairs]

    def size_tensor(self, expr, axes):
        """New sizes for `axes`: a constant, an input, or arithmetic on the shape of this or an earlier tensor."""
        dtype, kind = self.choice(["int32", "int64"]), self.choice(["constant", "input", "input", "shape", "shape"])
        if kind != "shape":
            pair = [self.sizes(lengths) for lengths in self.lengths(expr, axes)]
            return self.operand(pair[:1] * 2 if kind == "constant" else pair, dtype, "size")
        other = self.choice([tensor for tensor in (expr, *self.chain) if self.rank(tensor) == self.rank(expr)])
        dims = relay.take(relay.shape_of(other, dtype), relay.const(list(axes), "int64"))
        if self.chance(0.3):
            scale = self.operand([[self.uniform(*SCALES)] for _ in self.runs], "float32", "scale")
            return relay.ceil(dims.astype("float32") * scale).astype(dtype)
        up, down = (relay.const(self.randint(1, 3), dtype) for _ in range(2))
        return relay.floor_divide(dims * up + down - relay.const(1, dtype), down) if self.chance(0.7) else dims
