"""Putting chosen operators in other layouts, and letting those flow through the operators around them.

A transpose of the program's own only changes where a tensor is deemed to be, so it merges or cancels with ours.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from relay_ops.graph.nodes import Tensor, flatten
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem, post_order, tensors_of
from relay_ops.ir.operator import Attrs, AxisMove, Pattern
from relay_ops.operators.tensor.reduction import reduced_axes
from relay_ops.operators.tensor.reshape import shape_of
from relay_ops.transform.flow import Flow, changed, like, name_of, operator_of
from relay_ops.transform.layout.arrays import parsed
from relay_ops.transform.layout.placement import Placed, Placements, layout_after, move_between, move_of, without_axes
from relay_ops.transform.regions import Again, Loop
from relay_ops.transform.rules.simplify import ELEMENTWISE
from relay_ops.transform.rules.strides import RESHAPED, Chains, permutation

_RESIZE = "relay_ops.topi.image.resize:resize"


def layout_attribute(attrs: Attrs) -> str | None:
    return next((name for name in ("data_layout", "layout") if name in attrs), None)


def _spatial(layout: str) -> list[str]:
    return [axis for axis in layout if axis in "DHW"]


def _is_broadcasting(flow: Flow, call: Call) -> bool:
    """Whether the arguments broadcast as NumPy's do, and no attribute refers to an axis that matters."""
    op = operator_of(call)
    if not op.built_in or op.pattern > Pattern.BROADCAST:
        return False
    if name_of(call).startswith("qnn."):  # Only a scale or zero point that is a vector lies along an axis.
        return all(len(shape) != 1 or shape == (1,) for shape in map(flow.shape, call.args))
    return op.compute == ELEMENTWISE


class _Converter:
    def __init__(
        self, flow: Flow, desired: Mapping[str, Sequence[str]], literal: bool, skipped: Collection[Expr]
    ) -> None:
        self._flow, self._desired, self._skipped = flow, desired, skipped
        self._places = Placements(flow, named=literal)
        self._chains = Chains()
        self._order = post_order(flow.root)
        self._last_resizes = set() if literal else self._resizes_at_the_end()
        transposes = [call for call in flow.calls() if permutation(flow, call) is not None]
        self._by_transposes = set() if literal else {each for call in transposes for each in (call, call.args[0])}
        self._params = {expr.name: expr.params for expr in self._order if isinstance(expr, Loop)}

    def converted(self, carried: Mapping[Expr, Placed]) -> Expr:
        """Each parameter of a loop that is in `carried` is held as that is."""
        for param in (param for params in self._params.values() for param in params):
            self._places.carry(param, carried.get(param, Placed(param)))
        for old in self._order:
            if old in carried:
                continue
            placed = self._call(old) if isinstance(old, Call) else self._turn(old) or self._normalized(old)
            self._places[old] = placed or Placed(self._flow.with_children(old, self._plain(old.children)))
        return self._places[self._flow.root].expr

    def left_by_turns(self) -> dict[Expr, Placed]:
        """After `converted`: the parameters of loops whose next value would be converted back in every turn."""
        turns = (expr for expr in self._order if isinstance(expr, Again))
        pairs = (pair for turn in turns for pair in zip(self._params[turn.name], turn.children, strict=True))
        return {param: self._places[x] for param, x in pairs if (move := self._places[x].move) and move.split is None}

    def _turn(self, old: Expr) -> Placed | None:
        """A call of a loop gives each argument as its parameter is held."""
        if not isinstance(old, Again | Loop):
            return None
        held, children = [self._places[param] for param in self._params[old.name]], self._plain(old.children)
        for place, placed in enumerate(held, 1 if isinstance(old, Loop) else 0):
            children[place] = self._places.arranged(old.children[place], placed.move, placed.names)
        new = old.with_children(children)
        if isinstance(new, Loop):
            new._set(params=[placed.expr for placed in held])
        return Placed(self._flow.inherit(new, old))

    def _normalized(self, old: Expr) -> Placed | None:
        """The first field of a batch norm, which a compile has expanded but `ConvertLayout` keeps."""
        if not isinstance(old, TupleGetItem) or old.index or name_of(call := old.tuple_value) != "nn.batch_norm":
            return None
        assert isinstance(call, Call)
        lead, rule = self._places[call.args[0]], operator_of(call).axis_rule
        if lead.move is None or rule is None or (attrs := rule(call.attrs, lead.move)) is None:
            return None
        return replace(lead, expr=TupleGetItem(changed(call, lead.expr, *self._plain(call.args[1:]), **attrs), 0))

    def _plain(self, exprs: Sequence[Expr]) -> list[Expr]:
        return [self._places.arranged(expr) for expr in exprs]

    def _resizes_at_the_end(self) -> set[Expr]:
        """Enlargements whose results would only be converted back, which is cheaper done before them."""
        wanted: set[Expr] = set()
        for expr in reversed(self._order):
            reads_data = name_of(expr) not in ("shape_of", "ensure_sizes")
            if reads_data and (expr in wanted or (isinstance(expr, Call) and self._cares_for_layout(expr))):
                wanted.update(expr.children)
        resizes = [call for call in self._flow.calls() if operator_of(call).compute == _RESIZE]
        return {call for call in resizes if call not in wanted and not self._shrinks(call)}

    def _cares_for_layout(self, call: Call) -> bool:
        op, inputs = operator_of(call), [arg for arg in call.args if not isinstance(arg, Constant)]
        joins = isinstance(call.args[0], Tuple) if len(inputs) == 1 else op.pattern is Pattern.BROADCAST
        rearranges = op.name in self._desired or permutation(self._flow, call) is not None
        return joins or rearranges or op.pattern is Pattern.COMM_REDUCE

    def _shrinks(self, call: Call) -> bool:
        after, before = self._flow.shape(call), self._flow.shape(call.args[0])
        sizes = [(a, b) for a, b in zip(after, before, strict=True) if not scalar.same(a, b)]
        is_known = all(scalar.known(*pair) for pair in sizes)
        return is_known and math.prod(a for a, _ in sizes) < math.prod(b for _, b in sizes)

    def _call(self, call: Call) -> Placed | None:
        flow, name = self._flow, name_of(call)
        if not isinstance(result := flow.tensor(call), Tensor) or not call.args or not result.type.rank:
            return None
        if call in self._skipped:
            return None
        if name in self._desired and (placed := self._anchored(call, *self._desired[name])):
            return placed
        # Small tensors after a layer, such as a gate of few channels, have symbolic values too.
        is_shape_arithmetic = result.derived_values is not None and not any(self._places[x].move for x in call.args)
        if is_shape_arithmetic or call in self._last_resizes:
            return None
        is_reshape = RESHAPED.match(call)
        axes = self._chains.as_permutation(flow, call) if is_reshape else permutation(flow, call)
        if axes is not None and (not is_reshape or self._places[call.args[0]].move):
            return self._transposed(self._places[call.args[0]], list(axes))
        if _is_broadcasting(flow, call):
            return self._broadcast(call, call.args)
        if (lead := self._lead(tensors_of(call.args[:1]))) is None or lead.move is None:
            return None
        if name in ("squeeze", "expand_dims"):
            return (self._squeezed if name == "squeeze" else self._expanded)(call, lead, lead.move)
        if is_reshape:
            return self._reshaped(call, lead, lead.move)
        if name == "nn.bias_add" and lead.move.splits(call.attrs.axis):
            is_shared = scalar.same(flow.shape(call.args[1])[0], 1)
            return None if is_shared else self._split_bias(call, lead, lead.move)
        if name == "image.onnx_resize":
            return self._onnx_resize(call, lead, lead.move)
        if name in ("take", "dyn.nn.pad", "ensure_shape", "dyn.strided_slice"):
            return self._by_operands(call, lead, lead.move)
        return self._by_layout_rule(call, lead, lead.move) or self._by_axis_rule(call, lead, lead.move)

    def _lead(self, operands: Sequence[Expr]) -> Placed | None:
        """The operand whose layout the others take: the largest, and of those the commonest that is converted."""
        tensors = [x for x in operands if isinstance(self._flow.tensor(x), Tensor) and not isinstance(x, Constant)]
        if len(tensors) < 2:
            return self._places[tensors[0]] if tensors else None
        votes = Counter(self._places[operand].move for operand in tensors)

        def weight(operand: Expr) -> tuple[int, int, int, bool]:
            shape, move = self._flow.shape(operand), self._places[operand].move
            return len(shape), sum(not scalar.same(dim, 1) for dim in shape), votes[move], move is not None

        return self._places[max(tensors, key=weight)]

    def _anchored(self, call: Call, layout: str, kernel_layout: str = "default") -> Placed | None:
        op, attribute = operator_of(call), layout_attribute(call.attrs)
        if attribute is None or op.layout_rule is None or not (names := call.attrs[attribute]).isalpha():
            return None
        attrs = op.layout_rule(call.attrs, layout)
        if attrs is None:
            return None
        move = move_between(names, parsed(layout))
        if not self._places.fits(call.args[0], move) or not self._places.fits(call, move):
            return None
        args = [self._places.arranged(call.args[0], move, names), *self._plain(call.args[1:])]
        if "kernel_layout" in attrs:
            source, shape = attrs.kernel_layout, self._flow.shape(call.args[1])
            if not source.isalpha():
                return None
            lengths = dict(zip(source, shape, strict=True))
            target = _default_kernel_layout(layout, lengths) if kernel_layout == "default" else kernel_layout
            if any(lengths[axis.upper()] % factor for axis, factor in parsed(target).factors.items()):
                return None
            args[1], attrs = self._places.transformed(args[1], source, target), {**attrs, "kernel_layout": target}
        same = attrs == call.attrs
        return Placed(self._flow.with_children(call, args) if same else changed(call, *args, **attrs), move, names)

    def _transposed(self, source: Placed, axes: list[int]) -> Placed:
        move = source.move or AxisMove(tuple(range(len(axes))))
        split = None if move.split is None else axes.index(move.split)
        names = "".join(source.names[axis] for axis in axes) if source.names else ""
        return Placed(source.expr, move_of([axes.index(axis) for axis in move.order], split, move.factor), names)

    def _broadcast(self, call: Call, operands: Sequence[Expr]) -> Placed | None:
        flow, shape = self._flow, self._flow.shape(call)
        lead = self._lead(operands)
        if lead is None or (move := lead.move) is None or len(move.order) != len(shape):
            return None
        if move.split is not None:
            place = move.split - len(shape)
            dims = [flow.shape(x)[place] for x in operands if len(flow.shape(x)) >= -place]
            is_whole_or_one = all(scalar.same(dim, 1) or scalar.same(dim, shape[place]) for dim in dims)
            if not self._places.fits(call, move) or not is_whole_or_one:
                return None
        return replace(lead, expr=call.with_children([self._operand(call, x, move, lead.names) for x in operands]))

    def _operand(self, call: Call, old: Expr, move: AxisMove, names: str) -> Expr:
        """An operand, in a shape that broadcasts after `move` as it did before."""
        shape, rank = self._flow.shape(old), len(move.order)
        if len(shape) < rank and all(scalar.same(dim, 1) for dim in shape):
            return self._places.arranged(old)
        if len(shape) < rank:
            plain, missing = self._places.arranged(old), rank - len(shape)
            old = like(call, "expand_dims", plain, axis=0, num_newaxis=missing)
            shape = (1,) * missing + shape
            self._places[old] = Placed(Constant(plain.data.reshape(shape)) if isinstance(plain, Constant) else old)
        if move.split is not None and scalar.same(shape[move.split], 1):
            move = replace(move, factor=1)
        return self._places.arranged(old, move, names)

    def _split_bias(self, call: Call, lead: Placed, move: AxisMove) -> Placed:
        dims = [-1 if axis == move.split else 1 for axis in move.order] + [move.factor]
        bias = self._places.arranged(call.args[1])
        if isinstance(bias, Constant):
            bias = Constant(bias.data.reshape(dims))
        else:
            bias = like(call, "reshape", bias, newshape=dims)
        return replace(lead, expr=like(call, "add", lead.expr, bias))

    def _by_layout_rule(self, call: Call, lead: Placed, move: AxisMove) -> Placed | None:
        op, attribute = operator_of(call), layout_attribute(call.attrs)
        if op.layout_rule is None or attribute is None or not (names := call.attrs[attribute]).isalpha():
            return None
        # The rule speaks only of the data. A user's operator may take a second image, or give something else.
        ranks = [tensor.type.rank for arg in call.args[1:] for tensor in flatten(self._flow.tensor(arg))]
        if not op.built_in and (max(ranks, default=0) > 1 or len(self._flow.shape(call)) != len(names)):
            return None
        layout = layout_after(names, move)
        # A resize sums in the order of the spatial axes, and integer results show it. A layer is put where it is asked.
        if _spatial(layout) != _spatial(names) or "kernel_layout" in call.attrs or not self._places.fits(call, move):
            return None
        attrs = op.layout_rule(call.attrs, layout)
        return attrs and Placed(changed(call, lead.expr, *self._plain(call.args[1:]), **attrs), move, names)

    def _by_axis_rule(self, call: Call, lead: Placed, move: AxisMove) -> Placed | None:
        flow, op, rank = self._flow, operator_of(call), len(move.order)
        drops = call.attrs.get("keepdims") is False
        if op.axis_rule is None or (not drops and (len(flow.shape(call)) != rank or not self._places.fits(call, move))):
            return None
        attrs = op.axis_rule(Attrs({**call.attrs, "keepdims": True}) if drops else call.attrs, move)
        alike = tensors_of(call.args)
        if attrs is None or not all(self._places.fits(x, move) for x in alike if len(flow.shape(x)) == rank):
            return None

        def moved(expr: Expr) -> Expr:
            return self._places.arranged(expr, move if len(flow.shape(expr)) == rank else None, lead.names)

        args = [Tuple(map(moved, arg.fields)) if isinstance(arg, Tuple) else moved(arg) for arg in call.args]
        if drops:
            reduced = changed(call, *args, **{**attrs, "keepdims": False})
            return without_axes(lead, reduced, reduced_axes(call.attrs, rank))
        return replace(lead, expr=changed(call, *args, **attrs))

    def _by_operands(self, call: Call, lead: Placed, move: AxisMove) -> Placed | None:
        """Operators whose rule needs more than their attributes."""
        name, attrs, args = name_of(call), call.attrs, [lead.expr, *self._plain(call.args[1:])]
        if name == "take":
            if attrs.axis is None or attrs.batch_dims or move.splits(attrs.axis):
                return None
            taken, rank = changed(call, *args, axis=move.position(attrs.axis)), len(self._flow.shape(call.args[1]))
            if rank == 0:
                return without_axes(lead, taken, [attrs.axis % len(move.order)])
            return replace(lead, expr=taken) if rank == 1 else None
        if move.split is not None:
            return None
        if name == "ensure_shape":
            return replace(lead, expr=changed(call, *args, shape=[attrs.shape[axis] for axis in move.order]))
        if name == "dyn.nn.pad":
            args[1] = like(call, "take", args[1], Constant(np.array(move.order)), axis=0)
            return replace(lead, expr=changed(call, *args))
        count = max(self._flow.shape(bounds)[0] for bounds in call.args[1:3])
        axes = range(count) if attrs.axes is None else attrs.axes
        return replace(lead, expr=changed(call, *args, axes=list(map(move.position, axes))))

    def _onnx_resize(self, call: Call, lead: Placed, move: AxisMove) -> Placed | None:
        """It names its axes by number, and gives an operand to each. Those that it leaves alone are dropped."""
        flow, attrs, node = self._flow, call.attrs, self._flow.tensor(call).node
        if node is None or node.op is not call.op or attrs.coordinate_transformation_mode == "tf_crop_and_resize":
            return None
        resized = [axis.index for axis in node.parameters["spec"].axes]
        places = list(map(move.position, resized))
        if not resized or move.split in resized or places != sorted(places):
            return None
        listed = [axis % len(move.order) for axis in attrs.axes or range(len(move.order))]
        if attrs.keep_aspect_ratio_policy != "stretch" and sorted(listed) != resized:
            return None
        picks = np.array([listed.index(axis) for axis in resized])
        operands = self._plain(call.args[1:])
        for number in (1, 2):
            if isinstance(operand := operands[number], Constant) and operand.data.size:
                operands[number] = Constant(operand.data[picks])
            elif 0 not in flow.shape(call.args[1 + number]):
                operands[number] = like(call, "take", operand, Constant(picks), axis=0)
        return replace(lead, expr=changed(call, lead.expr, *operands, axes=places))

    def _reshaped(self, call: Call, lead: Placed, move: AxisMove) -> Placed | None:
        """Beside a transpose, as where an image's pixels become tokens or tokens an image, the two then cancel."""
        if move.split is not None or self._by_transposes.isdisjoint((call, call.args[0])):
            return None
        order = self._chains.order_after(self._flow, call, move.order)
        if order is None:
            return None
        if scalar.known(*(shape := self._flow.shape(call))):
            moved = like(call, "reshape", lead.expr, newshape=[shape[axis] for axis in order], allowzero=True)
        else:
            dims = shape_of(self._flow.with_children(call, self._plain(call.args)), "int64")
            newshape = like(call, "take", dims, Constant(np.array(order)), axis=0)
            moved = like(call, "dyn.reshape", lead.expr, newshape, allowzero=True)
        return Placed(moved, move_of(order))

    def _squeezed(self, call: Call, lead: Placed, move: AxisMove) -> Placed | None:
        axes = {axis % len(move.order) for axis in call.attrs.axis or ()}
        if not axes or move.split in axes:
            return None
        return without_axes(lead, changed(call, lead.expr, axis=sorted(map(move.position, axes))), axes)

    def _expanded(self, call: Call, lead: Placed, move: AxisMove) -> Placed | None:
        """A new axis goes before the one that it precedes in the program: so NWC becomes NHWC."""
        axis = call.attrs.axis % (len(move.order) + 1)
        if call.attrs.num_newaxis != 1 or move.split is not None:
            return None
        place = move.position(axis) if axis < len(move.order) else move.position(-1) + 1
        order = [other + (other >= axis) for other in move.order]
        order.insert(place, axis)
        return Placed(changed(call, lead.expr, axis=place), move_of(order))


def _default_kernel_layout(layout: str, lengths: Mapping[str, int]) -> str:
    spatial, block = "".join(_spatial(layout)), parsed(layout).factors.get("c")
    if block:
        inner = (f"{block}{axis.lower()}" for axis in "IO" if lengths[axis] % block == 0)
        return f"OI{spatial}{''.join(inner)}"
    return f"{spatial}IO" if layout.endswith("C") else f"OI{spatial}"


def convert_layout(
    flow: Flow, desired: Mapping[str, Sequence[str]], *, literal: bool, skipped: Collection[Expr] = ()
) -> Expr:
    """The root of `flow`, with each operator that `desired` names in that data layout and kernel layout.

    With `literal`, a layout flows as far as it can, and conversions are `layout_transform`s. The `skipped` calls
    keep their layouts.
    """
    first = _Converter(flow, desired, literal, skipped)
    root, carried = first.converted({}), first.left_by_turns()
    return _Converter(flow, desired, literal, skipped).converted(carried) if carried else root
