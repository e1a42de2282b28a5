"""A model's inputs are tensors with names of their own, though the parameters of `main` need not be."""

from relay_ops.ir.expr import Expr, Function, Tuple, Var, substitute
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TupleType, Type


def with_flat_inputs(module: IRModule) -> IRModule:
    """The fields of a tuple `t` become the inputs `t.0`, `t.1`, and a second `x` becomes `x_1`."""
    main = module["main"]
    declared = {param.name_hint for param in main.params}
    inputs: dict[str, Var] = {}

    def added(name: str, annotation: Type | None) -> Expr:
        if isinstance(annotation, TupleType):
            return Tuple([added(f"{name}.{index}", field) for index, field in enumerate(annotation.fields)])
        free, repeats = name, 0
        while free in inputs or free in declared:
            free = f"{name}_{(repeats := repeats + 1)}"
        inputs[free] = Var(free, annotation)
        return inputs[free]

    replaced: dict[Expr, Expr] = {}
    for param in main.params:
        if param.name_hint in inputs or isinstance(param.type_annotation, TupleType):
            replaced[param] = added(param.name_hint, param.type_annotation)
        else:
            inputs[param.name_hint] = param
    if not replaced:
        return module
    flat = Function(inputs.values(), substitute(main.body, replaced), main.ret_type)
    return IRModule({**module.functions, "main": flat})
