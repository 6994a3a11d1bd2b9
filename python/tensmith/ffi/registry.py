"""The global function registry, which Python and C++ share."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from tensmith.ffi._core import register_function

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


@overload
def register(name: str, function: _Callable, *, replace: bool = False) -> _Callable: ...
@overload
def register(name: str, *, replace: bool = False) -> Callable[[_Callable], _Callable]: ...
def register(name: str, function: Any = None, *, replace: bool = False) -> Any:
    """Registers `function` as `name`. Without `function`, returns a decorator.

    Raises ValueError if `name` is already registered, unless `replace` is set.
    """
    if not isinstance(name, str):
        raise TypeError(f"a function's name must be a str, not {type(name).__name__}")

    def add_function(function: _Callable) -> _Callable:
        register_function(name, function, replace)
        return function

    return add_function if function is None else add_function(function)
