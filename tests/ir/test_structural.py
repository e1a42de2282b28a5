"""Comparing programs by structure, and what passes read of nodes and modules."""

import pickle

import numpy as np
import pytest

import relay_ops as relay
from relay_ops.ir.module import digest

X, Y = (relay.var(name, shape=(2, 3)) for name in "xy")


def squared(name, dtype="float32", factor=2):
    x, held = relay.var(name, shape=(2,), dtype=dtype), relay.var(name + "2")
    return relay.Function([x], relay.Let(held, x * x, held * relay.const(factor, dtype)))


def test_names_of_bound_variables_do_not_count():
    assert relay.structural_equal(squared("a"), squared("b"))
    assert relay.structural_hash(squared("a")) == relay.structural_hash(squared("b"))
    assert relay.structural_equal(*(relay.IRModule.from_expr(squared(name)) for name in "ab"))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (squared("a"), squared("a", "float64")),
        (squared("a"), squared("a", factor=3)),
        (squared("a"), squared("a").with_attr("Composite", "square")),
        (relay.Function([X, Y], X - Y), relay.Function([X, Y], Y - X)),
        (relay.clip(X, 0, 2**31), relay.clip(X, 0, 2**31 - 1)),
        (relay.Tuple([shared := -X, shared]), relay.Tuple([-X, -X])),
        (relay.Tuple([X]), relay.Tuple([X, X])),
        (-X, -Y),
        (relay.TensorType((2,)), relay.TensorType((relay.Any(),))),
    ],
)
def test_differences(first, second):
    assert not relay.structural_equal(first, second)
    assert relay.structural_hash(first) != relay.structural_hash(second)
    with pytest.raises(ValueError, match="the first has"):
        relay.assert_structural_equal(first, second)


def test_free_variables_map_one_to_one():
    assert relay.structural_equal(X + Y, Y + X, map_free_vars=True)
    assert relay.structural_hash(X + Y, True) == relay.structural_hash(Y + X, True)
    assert not relay.structural_equal(X + X, X + Y, map_free_vars=True)


def test_an_expression_prints_as_text_that_parses():
    expr = relay.nn.relu(X + relay.const(np.ones(3, "float32"))) < Y
    assert str(expr).startswith("free_var %x: Tensor[(2, 3), float32];")
    assert relay.structural_equal(relay.parse(expr.astext())["main"].body.op, expr.op)
    assert relay.parse(expr.astext()) == relay.IRModule.from_expr(expr)
    assert "nn.relu(%0) <-" in expr.astext(annotate=lambda node: " <-")


def test_attributes_of_functions_survive():
    function = squared("a").with_attr({"Composite": "my.square", "tile size": [2, 4], "gain": 0.5})
    module = relay.IRModule.from_expr(function)
    for copy in (
        relay.parse(module.astext()),
        pickle.loads(pickle.dumps(module)),
        relay.transform.FoldConstant()(module),
    ):
        assert copy["main"].attrs == {"Composite": "my.square", "tile size": (2, 4), "gain": 0.5}
    assert digest(module) != digest(relay.IRModule.from_expr(squared("a")))
    assert "gain" not in function.without_attr("gain").attrs
    with pytest.raises(relay.Error, match="must be a string, a number or a list"):
        function.with_attr("callback", print)
    with pytest.raises(relay.Error, match="Compiler is not supported"):
        relay.compile(function.with_attr("Compiler", "other"))


def test_every_node_has_a_type():
    inner, held = relay.var("inner"), relay.var("held")
    module = relay.IRModule({"twice": relay.Function([Y], Y + Y)})
    module["main"] = relay.Let(held, relay.Function([inner], -inner)(X), module.get_global_var("twice")(held))
    main = relay.transform.InferType()(module)["main"]
    nodes = []
    relay.analysis.post_order_visit(main, nodes.append)
    unary = relay.FuncType([X.checked_type], X.checked_type)
    for node in (node for node in nodes if isinstance(node, relay.Expr)):
        assert node.checked_type == (unary if isinstance(node, relay.Function | relay.GlobalVar) else X.checked_type)
    with pytest.raises(ValueError, match="no type yet"):
        _ = held.checked_type


def test_a_local_function_keeps_the_free_dims_that_it_declares():
    free = relay.var("free", shape=(relay.Any(), 3))
    call = relay.transform.InferType()(relay.IRModule.from_expr(relay.Function([free], -free)(X)))["main"].body
    assert (call.checked_type, call.op.ret_type) == (X.checked_type, free.checked_type)


def test_a_module_is_edited_by_name_or_by_global_variable():
    module = relay.IRModule({"main": squared("a")})
    module.update({"other": squared("b")})
    for name, function in list(module.functions.items()):
        module.update_func(name, function.with_attr("name", name.name_hint))
    assert [(key, item.attrs.name) for key, item in module.functions_items()] == [
        (relay.GlobalVar(name), name) for name in ("main", "other")
    ]
    del module["other"]
    assert module.get_global_vars() == [relay.GlobalVar("main")]
    with pytest.raises(relay.Error, match="no function @other"):
        module.get_global_var("other")


def test_bind_trades_parameters():
    z = relay.var("z", shape=(2, 3))
    relay.assert_structural_equal(relay.bind(relay.Function([X, Y], X + Y), {X: -z}), relay.Function([Y, z], -z + Y))
    with pytest.raises(relay.Error, match="cannot replace %x"):
        relay.bind(relay.Let(X, Y, X), {X: z})


def test_scope_builder():
    builder, condition = relay.ScopeBuilder(), relay.var("condition", "bool")
    held = builder.let("held", -X)
    with builder.if_scope(condition):
        builder.ret(held)
    with pytest.raises(RuntimeError, match="lacks its else_scope"):
        builder.get()
    with builder.else_scope():
        builder.ret(Y)
    relay.assert_structural_equal(builder.get(), relay.Let(held, -X, relay.If(condition, held, Y)))


def test_arguments_join_lists_and_tuples():
    args = (X + Y).args
    assert [Y] + args[1:] == args[1:] + [Y] == [Y, Y]  # noqa: RUF005
    assert args == [X, Y] and args == (X, Y) and args != [Y, X]


def test_a_constant_reads_as_in_relay():
    data = relay.const([1.0, 2.0]).data
    assert type(data.numpy()) is type(data + 1) is np.ndarray
    assert data.numpy().tolist() == [1, 2]
