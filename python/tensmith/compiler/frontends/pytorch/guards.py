"""The guards of an exported program, as nodes that assert them in each call.

Tracing follows one path through the model's Python code, so other sizes would get wrong results.
"""

import ast
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from tensmith._util.torch_private import PythonPrinter, get_guard_code, pytree
from tensmith.compiler.frontends.pytorch.describe import (
    Description,
    make_number_node,
    make_reference,
)

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
}
_VARIADIC_FUNCTIONS = {
    "max": "sym_max",
    "min": "sym_min",
    "torch.sym_max": "sym_max",
    "torch.sym_min": "sym_min",
}
# The ATen operators of these have the same names.
_TRANSCENDENTALS = ("acos", "asin", "atan", "cos", "cosh", "log2", "sin", "sinh", "tan", "tanh")
_UNARY_FUNCTIONS = {
    "abs": "abs",
    "float": "sym_float",
    "int": "trunc",
    "round": "round",
    "torch.sym_float": "sym_float",
    "torch.sym_int": "trunc",
    "torch.sym_not": "not",
    "torch._sym_sqrt": "sqrt",
    **{f"math.{name}": name for name in ("ceil", "floor", "sqrt", "trunc", *_TRANSCENDENTALS)},
}
_CONSTANTS = {"math.inf": float("inf"), "math.nan": float("nan")}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_RESULT_DTYPES = {
    **dict.fromkeys((*_COMPARISONS, "not"), "bool"),
    **dict.fromkeys(("ceil", "floor", "round", "trunc"), "int64"),
    **dict.fromkeys(("sqrt", "sym_float", "truediv", *_TRANSCENDENTALS), "float64"),
}
_PROMOTION_ORDER = ("bool", "int64", "float64")
_LAYOUT_ATTRIBUTES = {"stride", "storage_offset", "_base"}


class _UnsupportedExpressionError(Exception):
    pass


class _Number(NamedTuple):
    argument: Any  # A literal or a reference.
    dtype: str


def _make_literal(value: float) -> _Number:
    dtype = "bool" if isinstance(value, bool) else "int64" if isinstance(value, int) else "float64"
    return _Number(value, dtype)


def _get_input_names(program: ExportedProgram) -> list[str]:
    specs = program.graph_signature.input_specs
    return [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]


def _build_scope(program: ExportedProgram) -> dict[str, Any]:
    """Builds the value of `L` in a guard's code, with each input replaced by its name."""
    names = _get_input_names(program)
    positional, keywords = pytree.tree_unflatten(names, program.call_spec.in_spec)
    signature = program.module_call_graph[0].signature
    parameters = (signature and signature.forward_arg_names) or []
    named = {**dict(zip(parameters, positional, strict=False)), **keywords}
    # The signature lists the items of a parameter *xs as xs_0, xs_1 and so on.
    starred: dict[str, dict[int, Any]] = {}
    for name, value in named.items():
        stem, _, index = name.rpartition("_")
        if index.isdecimal():
            starred.setdefault(stem, {})[int(index)] = value
    return {"flat_args": names, "args": positional, "kwargs": keywords, **starred, **named}


class _GuardCompiler:
    def __init__(self, program: ExportedProgram, parameters: Description) -> None:
        self.nodes: list[Description] = []
        self._parameters = parameters
        self._scope = _build_scope(program)

    def add_guard(self, code: str, text: str) -> None:
        tree = ast.parse(code, mode="eval").body
        # These choose between a view and a copy, which have the same values.
        if any(getattr(node, "attr", None) in _LAYOUT_ATTRIBUTES for node in ast.walk(tree)):
            return
        try:
            condition = self._translate_expression(tree).argument
        except _UnsupportedExpressionError as error:
            raise NotImplementedError(
                f"the model was exported for {text}, and a compiled model cannot check that "
                f"because {error} is not supported; export the model with static shapes"
            ) from None
        message = f"the model was exported for {text}"
        self._emit_node(
            "aten._assert_scalar.default", "", "int64", self=condition, assert_msg=message
        )

    def _emit_node(
        self, target: str, dtype: str, working_dtype: str, /, **arguments: Any
    ) -> _Number:
        name = f"guard {len(self.nodes)}"
        node = make_number_node(name, target, dtype, **arguments)
        self.nodes.append({**node, "working_dtype": working_dtype})
        return _Number(make_reference(name), dtype)

    def _apply_operator(self, name: str, trees: list[ast.expr]) -> _Number:
        result, *others = map(self._translate_expression, trees)
        if not others:
            return self._emit_operator(name, result)
        for other in others:
            result = self._emit_operator(name, result, other)
        return result

    def _emit_operator(self, name: str, *operands: _Number) -> _Number:
        promoted = max((operand.dtype for operand in operands), key=_PROMOTION_ORDER.index)
        if promoted == "bool" and name not in ("and", "or", "xor"):
            promoted = "int64"
        dtype = _RESULT_DTYPES.get(name, promoted)
        target = f"aten.{name}.default" if name in _TRANSCENDENTALS else f"python.{name}.number"
        arguments = {key: x.argument for key, x in zip(("self", "other"), operands, strict=False)}
        return self._emit_node(
            target, dtype, promoted if name in _COMPARISONS else dtype, **arguments
        )

    def _translate_expression(self, tree: ast.expr) -> _Number:
        match tree:
            case ast.Constant(int(value) | float(value)):
                return _make_literal(value)
            case ast.Attribute(ast.Name("math")) if ast.unparse(tree) in _CONSTANTS:
                return _make_literal(_CONSTANTS[ast.unparse(tree)])
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
                name = self._get_input_name(tensor)
                return self._emit_node(
                    "aten.sym_size.int", "int64", "int64", self=make_reference(name), dim=axis
                )
            case ast.Subscript() | ast.Attribute():
                name = self._get_input_name(tree)
                return _Number(make_reference(name), self._parameters[name][0])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                function, operands = _OPERATORS.get(type(op)), [left, right]
            case ast.BoolOp(op, operands):
                function = _OPERATORS.get(type(op))
            case ast.UnaryOp(op, operand):
                function, operands = _OPERATORS.get(type(op)), [operand]
            case ast.IfExp(test, body, orelse):
                condition, first, second = map(self._translate_expression, (test, body, orelse))
                dtype = max(first.dtype, second.dtype, key=_PROMOTION_ORDER.index)
                arguments = {"other": first.argument, "third": second.argument}
                return self._emit_node(
                    "python.sym_ite.number", dtype, dtype, self=condition.argument, **arguments
                )
            case ast.Call(callee, operands):
                functions = _UNARY_FUNCTIONS if len(operands) == 1 else _VARIADIC_FUNCTIONS
                function = functions.get(ast.unparse(callee))
            case _:
                function = None
        if function is None:
            raise _UnsupportedExpressionError(ast.unparse(tree))
        return self._apply_operator(function, operands)

    def _get_input_name(self, path: ast.expr) -> str:
        """Resolves a path such as L['batch']['image']."""
        try:
            name = self._resolve_path(path)
        except (LookupError, AttributeError, TypeError):
            name = None
        if not isinstance(name, str) or name not in self._parameters:
            raise _UnsupportedExpressionError(ast.unparse(path))
        return name

    def _resolve_path(self, path: ast.expr) -> Any:
        match path:
            case ast.Name("L"):
                return self._scope
            case ast.Subscript(container, ast.Constant(key)):
                return self._resolve_path(container)[key]
            case ast.Attribute(owner, attribute):
                return getattr(self._resolve_path(owner), attribute)
        raise LookupError


class _InputSize(NamedTuple):
    """A dynamic dimension of an input, or an integer input."""

    value: torch.SymInt
    code: str
    text: str


def _find_input_sizes(program: ExportedProgram) -> Iterator[_InputSize]:
    values = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    for index, name in enumerate(_get_input_names(program)):
        code, value = f"L['flat_args'][{index}]", values[name]
        if isinstance(value, torch.SymInt):
            yield _InputSize(value, code, name)
        for axis, extent in enumerate(getattr(value, "shape", ())):
            if isinstance(extent, torch.SymInt):
                yield _InputSize(extent, f"{code}.size()[{axis}]", f"{name}[{axis}]")


def restore_tracing_ranges(program: ExportedProgram) -> None:
    """Lets PyTorch assume again that the dimensions of a loaded program are at least 2.

    Otherwise its checks of contiguity add guards such as batch != 1, which no result depends on.
    """
    for value, code, _ in _find_input_sizes(program):
        shape_env = value.node.shape_env
        for symbol in value.node.expr.free_symbols - shape_env.var_to_sources.keys():
            if ".size()" in code and shape_env.backed_var_to_val.get(symbol, 0) >= 2:
                shape_env.constrain_symbol_range(symbol, 2, shape_env.var_to_range[symbol].upper)


def remove_nms_size_assertions(module: torch.fx.GraphModule) -> None:
    """torchvision tells the tracer that nms keeps at least 2 boxes, which is false."""
    for graph in (x.graph for x in module.modules() if isinstance(x, torch.fx.GraphModule)):
        counts = {
            str(node.meta["val"].shape[0])
            for node in graph.nodes
            if str(node.target) == "torchvision.nms.default"
        }
        assertion = torch.ops.aten._assert_scalar.default
        for node in graph.find_nodes(op="call_function", target=assertion):
            match getattr(node.args[0], "target", None), getattr(node.args[0], "args", ()):
                case operator.ge, (torch.fx.Node() as size, 2) if str(size.meta["val"]) in counts:
                    graph.erase_node(node)


def _generate_range_guards(
    program: ExportedProgram, sizes: list[_InputSize]
) -> Iterator[tuple[str, str]]:
    for value, code, text in sizes:
        bounds = program.range_constraints.get(value.node.expr)
        if bounds is None:
            continue
        # Tracing assumes that every dimension is at least 2, but PyTorch does not enforce it.
        if bounds.lower.is_Integer and (bounds.lower > 2 or ".size()" not in code):
            yield f"{code} >= {bounds.lower}", f"{text} >= {bounds.lower}"
        if bounds.upper.is_Integer:
            yield f"{code} <= {bounds.upper}", f"{text} <= {bounds.upper}"


class _SymbolPrinter(PythonPrinter):  # type: ignore[misc]
    def __init__(self, definitions: dict[sympy.Symbol, str]) -> None:
        super().__init__()
        self._definitions = definitions

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return self._definitions[symbol]


def _generate_symbolic_guards(sizes: list[_InputSize]) -> Iterator[tuple[str, str]]:
    """PyTorch writes no code for the guards that decompositions add to a loaded program."""
    codes: dict[sympy.Symbol, str] = {}
    texts: dict[sympy.Symbol, str] = {}
    for value, code, text in sorted(sizes, key=lambda size: not size.value.node.expr.is_Symbol):
        offset, term = value.node.expr.as_coeff_Add()
        scale, symbol = term.as_coeff_Mul()
        if symbol.is_Symbol and symbol not in codes:
            form = "{}" if symbol == value.node.expr else f"(({{}} - {offset}) // {scale})"
            codes[symbol], texts[symbol] = form.format(code), form.format(text)
    write_code, write_text = _SymbolPrinter(codes).doprint, _SymbolPrinter(texts).doprint
    for value, code, text in sizes:
        expression = value.node.expr
        if not expression.is_polynomial() and expression.free_symbols <= codes.keys():
            yield f"{code} == ({write_code(expression)})", f"{text} == {write_text(expression)}"
    for shape_env in {size.value.node.shape_env for size in sizes}:
        for guard in shape_env.guards:
            expression = shape_env.replace(guard.expr)
            if expression.free_symbols and expression.free_symbols <= codes.keys():
                yield write_code(expression), write_text(expression)


def compile_guards(
    program: ExportedProgram, decomposed: ExportedProgram, parameters: Description
) -> list[Description]:
    """`parameters` are those of the description of `decomposed`.

    Decomposing adds guards, and drops those that `program` read from a file.
    """
    sizes = list(_find_input_sizes(decomposed))
    guards = [
        *_generate_range_guards(decomposed, sizes),
        *((code, code) for code in (*get_guard_code(program), *get_guard_code(decomposed))),
        *_generate_symbolic_guards(sizes),
    ]
    compiler = _GuardCompiler(decomposed, parameters)
    for code, text in dict(guards).items():
        compiler.add_guard(code, text)
    return compiler.nodes
