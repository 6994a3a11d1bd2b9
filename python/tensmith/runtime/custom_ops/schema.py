"""The signature and shape inference of a custom op."""

import inspect
import keyword
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tensmith.runtime.model import check_thread_count

# The ops that Python has looked up, by name.
op_cache: dict[str, Any] = {}


# An element type and a shape, in which None is a symbolic size.
Type = tuple[Any, Sequence[Any]]

thread_count = 0


def set_threads(threads: int | None) -> None:
    """Sets the thread count of direct calls. None means one per core, or PyTorch's count."""
    global thread_count
    thread_count = check_thread_count(threads)


def get_python_name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


class Parameter(NamedTuple):
    name: str
    kind: str  # As in PyTorch's schemas: "Tensor", "Tensor?", "Tensor[]", "float", "int[]", ...
    default: Any  # None for an input, and for a required attribute.

    @property
    def is_input(self) -> bool:
        return self.kind.startswith("Tensor")


class OpSchema:
    """An op's signature, shape inference and native kernel."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.name: str = description["name"]
        self.library = os.fsdecode(description["library"])
        self.version: int = description["version"]
        self.parameters = tuple(
            Parameter(name, kind, _convert_default(kind, default))
            for name, kind, default in description["parameters"]
        )
        self.outputs: tuple[str, ...] = tuple(description["outputs"])
        self.devices: tuple[str, ...] = tuple(description["devices"])
        self.namespace, _, self.__name__ = self.name.replace(".", "_").partition("::")
        self.__doc__ = inspect.cleandoc(description["doc"].decode(errors="replace"))
        self.__signature__ = _create_signature(self.parameters)
        self._python_names = [get_python_name(parameter.name) for parameter in self.parameters]
        self._input_count = sum(parameter.is_input for parameter in self.parameters)
        self._takes_list = self.parameters[self._input_count - 1].kind == "Tensor[]"
        self._attribute_indices = [
            (i, p.name) for i, p in enumerate(self.parameters) if not p.is_input
        ]
        # Set when the op is registered with PyTorch, which avoids an import in each call.
        self.call_on_torch: Callable[..., Any] | None = None
        # (attributes, threads, allocator or None, *inputs) -> a list of tensors
        self.run: Callable[..., Any] = description["call"]
        self._infer = description["infer"]

    def bind_arguments(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """Returns the flattened inputs, and the attributes by name. None omits an attribute."""
        if keywords or len(arguments) != len(self.parameters):
            arguments = self._order_arguments(arguments, keywords)
        inputs = arguments[: self._input_count]
        if self._takes_list:
            if not isinstance(inputs[-1], (list, tuple)):
                name = self.parameters[self._input_count - 1].name
                raise TypeError(f"{self.name}: the input {name} must be a list of tensors")
            inputs = [*inputs[:-1], *inputs[-1]]
        attributes = {}
        for index, name in self._attribute_indices:
            if arguments[index] is not None:
                attributes[name] = arguments[index]
        return inputs, attributes

    def _order_arguments(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        names = self._python_names
        if len(arguments) > len(names):
            raise TypeError(f"{self} takes {len(names)} argument(s), not {len(arguments)}")
        keywords = {get_python_name(name): value for name, value in keywords.items()}
        for name in keywords:
            if name not in names[len(arguments) :]:
                problem = "more than one value for" if name in names else "an unknown argument"
                raise TypeError(f"{self} got {problem} {name!r}")
        return [*arguments, *[keywords.get(name) for name in names[len(arguments) :]]]

    def group_inputs(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """The reverse of `bind_arguments`: the inputs by the names of their parameters."""
        return {
            parameter.name: list(inputs[i:]) if parameter.kind == "Tensor[]" else inputs[i]
            for i, parameter in enumerate(self.parameters)
            if parameter.is_input
        }

    def infer_types(
        self,
        inputs: Sequence[Type | None],
        attributes: Mapping[str, Any],
        symbols: Sequence[Any] = (),
        min_max: tuple[Callable[..., Any], Callable[..., Any]] = (min, max),
    ) -> tuple[list[Type], list[tuple[Any, str]]]:
        """Returns the output types, and each condition on `symbols` (in input order) with its text.

        `symbols` may have any type with integer arithmetic, whose min and max are `min_max`.
        """
        steps, conditions, outputs = self._infer(dict(attributes), list(inputs))
        values = list(symbols)

        def get_size(size: Any) -> Any:
            return size if isinstance(size, int) else values[size[0]]

        def floor_divide(a: Any, b: Any) -> Any:
            return a // min_max[1](b, 1)  # A condition rejects divisors below 1.

        operations = (operator.add, operator.sub, operator.mul, floor_divide, *min_max)
        for operation, a, b in steps:
            values.append(operations[operation](get_size(a), get_size(b)))
        return [(dtype, [get_size(size) for size in shape]) for dtype, shape in outputs], [
            (get_size(a) == get_size(b) if is_equality else get_size(a) <= get_size(b), message)
            for is_equality, a, b, message in conditions
        ]

    def __str__(self) -> str:
        return f"{self.name}{self.__signature__}"

    def __repr__(self) -> str:
        return f"<tensmith.ops.Op {self} -> ({', '.join(self.outputs)})>"


def _convert_default(kind: str, value: Any) -> Any:
    if value is None:
        return None
    return bool(value) if kind == "bool" else tuple(value) if kind.endswith("[]") else value


def _create_signature(parameters: Sequence[Parameter]) -> inspect.Signature:
    """An optional input before a required one is required.

    A required attribute after a default is keyword-only.
    """
    declared = []
    parameter_kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    required = [i for i, p in enumerate(parameters) if p.kind in ("Tensor", "Tensor[]")]
    has_defaults = False
    for i, (name, kind, default) in enumerate(parameters):
        if default is not None or (kind == "Tensor?" and i > max(required, default=-1)):
            has_defaults = True
        else:
            default = inspect.Parameter.empty
            parameter_kind = inspect.Parameter.KEYWORD_ONLY if has_defaults else parameter_kind
        declared.append(inspect.Parameter(get_python_name(name), parameter_kind, default=default))
    return inspect.Signature(declared)
