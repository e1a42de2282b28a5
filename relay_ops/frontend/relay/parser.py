"""Functions and expressions. Chains of bindings are read in a loop, so only brackets use the stack."""

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.frontend.relay import values
from relay_ops.frontend.relay.lexer import Token, Tokens
from relay_ops.frontend.relay.metadata import read_tables
from relay_ops.ir import operator
from relay_ops.ir.attributes import checked
from relay_ops.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Tuple,
    TupleGetItem,
    Var,
    labels,
    refuse_external,
)
from relay_ops.ir.metadata import CONSTANT
from relay_ops.ir.module import IRModule
from relay_ops.ir.printer import VERSION

# Each infix operator's name and precedence.
_INFIX = {
    "==": ("equal", 0),
    "<": ("less", 1),
    ">": ("greater", 1),
    "+": ("add", 2),
    "-": ("subtract", 2),
    "*": ("multiply", 3),
    "/": ("divide", 3),
}
_UNSUPPORTED = {
    "match": "match expressions",
    "ref": "references",
    "ref_read": "references",
    "ref_write": "references",
}
_MAX_PROJECTIONS = 64  # in a row, as tuples nest no deeper


class Parser:
    def __init__(self, text: str) -> None:
        tokens = self._tokens = Tokens(text)
        self._tables = {} if tokens.metadata is None else read_tables(tokens.metadata, tokens.line(tokens.end))
        self._constants = self._tables.get(CONSTANT, [])
        self._operators = operator.registered()
        self._scope: dict[str, Expr] = {}
        self._shadowed: list[tuple[str, Expr | None]] = []
        self._globals: dict[str, tuple[GlobalVar, Token]] = {}
        # A faulty call does not stop the reading, so that every missing operator can be listed.
        self._missing_operators: dict[str, Token] = {}
        self._faults: list[ProgramError] = []

    def module(self) -> IRModule:
        """The module, not yet typed."""
        tokens = self._tokens
        if tokens.current.kind == "end":
            raise tokens.unexpected("'def'")
        self._version()
        defines = tokens.current.text in ("def", "type", "extern", "")
        functions = self._definitions() if defines else {"main": self._lone_expression()}
        self._refuse_faults(functions)
        return IRModule(functions)

    def _version(self) -> None:
        tokens = self._tokens
        if tokens.accept("#"):
            tokens.expect("[", "version", "=")
            version = tokens.take("string", f'"{VERSION}"')
            if tokens.value(version) != VERSION:
                raise tokens.error(version, f"the format's version is {version.text[:60]}; only {VERSION} is supported")
            tokens.expect("]")

    def _definitions(self) -> dict[str, Function]:
        tokens = self._tokens
        functions: dict[str, Function] = {}
        while tokens.current.kind != "end":
            if tokens.current.text in ("type", "extern"):
                self._skip_data_type()
                continue
            tokens.expect("def")
            name = tokens.take("global", "a name such as @main")
            if tokens.value(name) in functions:
                raise tokens.error(name, f"{name.text} is defined twice")
            self._scope.clear()
            functions[tokens.value(name)] = self._function()
        return functions

    def _skip_data_type(self) -> None:
        """Relay's PyTorch importer leaves those of its prelude in every module. Any use of one is refused."""
        tokens = self._tokens
        tokens.accept("extern")
        tokens.expect("type")
        tokens.take("word", "the name of a data type")
        for opening, closing in ("[]", "{}"):
            if tokens.accept(opening):
                while not tokens.accept(closing):
                    if tokens.advance().kind == "end":
                        raise tokens.unexpected(repr(closing))

    def _lone_expression(self) -> Function:
        """What Relay prints for a function or an expression outside a module."""
        tokens = self._tokens
        expr = self._expression()
        tokens.take("end", "the end of the program")
        return IRModule.from_expr(expr)["main"]

    def _refuse_unsupported(self) -> None:
        token = self._tokens.current
        if token.text in _UNSUPPORTED and token.text not in self._operators:
            raise self._tokens.error(token, f"{_UNSUPPORTED[token.text]} are not supported")

    def _refuse_faults(self, functions: dict[str, Function]) -> None:
        tokens = self._tokens
        if len(self._missing_operators) > 1:
            listed = (f"{name} ({tokens.position(token)})" for name, token in self._missing_operators.items())
            raise ProgramError(f"these operators are not supported: {', '.join(listed)}")
        for name, token in self._missing_operators.items():
            try:
                operator.get(name)
            except ProgramError as error:
                raise tokens.error(token, error) from None
        if self._faults:
            raise self._faults[0]
        for name, (_, token) in self._globals.items():
            if name not in functions:
                raise tokens.error(token, f"{token.text} is not defined")

    def _bind(self, name: str, expr: Expr) -> None:
        self._shadowed.append((name, self._scope.get(name)))
        self._scope[name] = expr

    def _unbind(self, kept: int) -> None:
        while len(self._shadowed) > kept:
            name, previous = self._shadowed.pop()
            if previous is None:
                del self._scope[name]
            else:
                self._scope[name] = previous

    def _declaration(self) -> Var:
        tokens = self._tokens
        name = tokens.value(tokens.take("local", "a variable such as %x"))
        return Var(name, values.type_annotation(tokens) if tokens.accept(":") else None)

    def _function(self) -> Function:
        tokens = self._tokens
        kept = len(self._shadowed)
        params: dict[str, Var] = {}
        attrs: dict[str, object] = {}
        tokens.expect("(")
        for _ in tokens.items(")"):
            start = tokens.current
            if start.kind in ("word", "string") and tokens.following.text == "=":
                tokens.expect(start.text, "=")
                label = {tokens.value(start): values.attribute_value(tokens, self._tables)}
                try:
                    refuse_external(label)
                    attrs |= labels(label)
                except ProgramError as error:
                    raise tokens.error(start, error) from None
                continue
            param = self._declaration()
            if params.setdefault(param.name_hint, param) is not param:
                raise tokens.error(start, f"two parameters are named {start.text}")
            self._bind(param.name_hint, param)
        ret_type = values.type_annotation(tokens) if tokens.accept("->") else None
        body = self._braced()
        self._unbind(kept)
        return Function(params.values(), body, ret_type, attrs=attrs)

    def _braced(self) -> Expr:
        self._tokens.expect("{")
        body = self._expression()
        self._tokens.expect("}")
        return body

    def _expression(self) -> Expr:
        """Any number of bindings, and then a result."""
        tokens = self._tokens
        kept = len(self._shadowed)
        lets: list[tuple[Var, Expr]] = []
        with tokens.nested():
            while True:
                if tokens.accept("let"):
                    variable = self._declaration()
                    tokens.expect("=")
                    if tokens.current.text == "fn":  # It may call itself.
                        self._bind(variable.name_hint, variable)
                    lets.append((variable, self._infix()))
                    self._bind(variable.name_hint, variable)
                elif tokens.accept("free_var"):
                    variable = self._declaration()
                    self._scope[variable.name_hint] = variable
                elif tokens.current.kind == "local" and tokens.following.text == "=":
                    name = tokens.value(tokens.advance())
                    tokens.advance()
                    if name.isdigit() and name not in self._scope:
                        # Relay prints a shared node where it is first used, and may use its number outside that block.
                        self._scope[name] = self._infix()
                    else:
                        self._bind(name, self._infix())
                else:
                    break
                tokens.expect(";")
            result = self._infix()
        self._unbind(kept)
        for variable, value in reversed(lets):
            result = Let(variable, value, result)
        return result

    def _infix(self) -> Expr:
        tokens = self._tokens
        operands, symbols = [self._postfix()], list[Token]()
        while True:
            precedence = _INFIX.get(tokens.current.text, ("", -1))[1]
            while symbols and _INFIX[symbols[-1].text][1] >= precedence:
                symbol = symbols.pop()
                operands[-2:] = [Call(_INFIX[symbol.text][0], operands[-2:], span=self._span(symbol))]
            if precedence < 0:
                return operands[0]
            symbols.append(tokens.advance())
            operands.append(self._postfix())

    def _span(self, token: Token) -> str:
        return f"line {self._tokens.line(token)}"

    def _postfix(self) -> Expr:
        tokens = self._tokens
        expr = self._primary()
        while True:
            token = tokens.current
            if token.kind == "field":
                expr = self._field(expr, tokens.advance().text[1:], token)
            elif tokens.accept("("):
                expr = Call(expr, [self._expression() for _ in tokens.items(")")], span=self._span(token))
            else:
                return expr

    def _field(self, expr: Expr, digits: str, token: Token) -> Expr:
        if len(digits) > 9:
            raise self._tokens.error(token, f"no tuple has a field {digits[:60]}")
        return TupleGetItem(expr, int(digits))

    def _primary(self) -> Expr:
        tokens = self._tokens
        token = tokens.current
        if token.kind == "local":
            return self._variable(tokens.advance())
        if token.kind == "global":
            name = tokens.value(tokens.advance())
            return self._globals.setdefault(name, (GlobalVar(name), token))[0]
        if token.kind == "number" or (token.text == "-" and tokens.following.kind == "number"):
            return values.literal(tokens)
        if token.text in ("True", "False"):
            return Constant(np.array(tokens.advance().text == "True"))
        if token.text == "meta" and tokens.following.text == "[":
            return self._stored_constant()
        if token.text == "{":
            return self._braced()
        if tokens.accept("("):
            return self._parenthesised()
        if tokens.accept("fn"):
            return self._function()
        if tokens.accept("if"):
            return self._conditional()
        self._refuse_unsupported()
        if token.kind == "word" and tokens.following.text == "(":
            return self._operator_call()
        raise tokens.unexpected("an expression")

    def _stored_constant(self) -> Expr:
        tokens = self._tokens
        start = tokens.current
        table, index = values.meta_reference(tokens)
        if table != CONSTANT:
            raise tokens.error(start, f"meta[{table}] is not supported in an expression; only meta[{CONSTANT}] is")
        if index < len(self._constants):
            return self._constants[index]
        reason = f"the #[metadata] section holds {len(self._constants)} constants"
        if tokens.metadata is None:
            reason = "there is no #[metadata] section; save the module with astext(show_meta_data=True)"
        self._faults.append(tokens.error(start, f"meta[{CONSTANT}][{index}] is used, but {reason}"))
        return Tuple(())

    def _variable(self, token: Token) -> Expr:
        """`%input.1` is the variable of that name if there is one, and else field 1 of `%input`."""
        name = self._tokens.value(token)
        fields: list[str] = []
        while name not in self._scope:
            name, dot, digits = name.rpartition(".")
            if not (dot and digits.isdecimal()) or token.text[1] == '"' or len(fields) == _MAX_PROJECTIONS:
                raise self._tokens.error(token, f"variable {token.text[:200]} is not defined")
            fields.append(digits)
        expr = self._scope[name]
        for digits in reversed(fields):
            expr = self._field(expr, digits, token)
        return expr

    def _parenthesised(self) -> Expr:
        tokens = self._tokens
        fields = []
        for _ in tokens.items(")"):
            fields.append(self._expression())
            if len(fields) == 1 and tokens.accept(")"):
                return fields[0]
        return Tuple(fields)

    def _conditional(self) -> Expr:
        tokens = self._tokens
        branches = []
        while True:
            tokens.expect("(")
            condition = self._expression()
            tokens.expect(")")
            branches.append((condition, self._braced()))
            tokens.expect("else")
            if not tokens.accept("if"):
                break
        result = self._braced()
        for condition, branch in reversed(branches):
            result = If(condition, branch, result)
        return result

    def _operator_call(self) -> Expr:
        tokens = self._tokens
        start = tokens.advance()
        arguments: list[Expr] = []
        attrs: dict[str, object] = {}
        places: dict[str, Token] = {}
        tokens.expect("(")
        for _ in tokens.items(")"):
            token = tokens.current
            if token.kind not in ("word", "string") or tokens.following.text != "=":
                arguments.append(self._expression())
                continue
            name = tokens.value(token)
            if places.setdefault(name, token) is not token:
                raise tokens.error(token, f"{start.text} is given the attribute {name} twice")
            tokens.expect(token.text, "=")
            attrs[name] = values.attribute_value(tokens, self._tables)
        op = self._operators.get(start.text)
        if op is None:
            self._missing_operators.setdefault(start.text, start)
            return Tuple(())
        try:
            for name, value in attrs.items():
                blamed = places[name]
                if name not in op.attributes:
                    op.bind({name: value})
                checked(op.name, name, op.attributes[name].kind, value)
            blamed = start
            return Call(op, arguments, attrs, span=self._span(start))
        except ProgramError as error:
            self._faults.append(tokens.error(blamed, error))
            return Tuple(())
