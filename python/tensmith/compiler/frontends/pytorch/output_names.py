"""Names the outputs of an exported program after the dict keys and fields that hold them."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

from tensmith._util.torch_private import pytree

# The keys from the root to a leaf. The indices of tuples and lists are ints, and names are strings.
_Path = tuple[int | str, ...]


def _get_child_keys(spec: pytree.TreeSpec) -> Sequence[int | str]:
    names: Any = spec.context
    if pytree.is_namedtuple_class(names):
        names = names._fields
    elif pytree.is_structseq_class(spec.type):
        names = spec.type.__match_args__
    elif spec.type is defaultdict:
        names = names[1]
    elif isinstance(names, list) and names and isinstance(names[0], list):
        names = names[0]  # A dataclass lists the fields that are set, and then those that are None.
    if isinstance(names, list | tuple) and len(names) == spec.num_children:
        return [str(name) for name in names]
    return range(spec.num_children)


def _generate_paths(spec: pytree.TreeSpec, prefix: _Path = ()) -> Iterator[_Path]:
    if spec.is_leaf():
        yield prefix
        return
    for key, child in zip(_get_child_keys(spec), spec.children(), strict=True):
        yield from _generate_paths(child, (*prefix, key))


def make_unique_name(name: str, used_names: Container[str]) -> str:
    candidate, suffix = name, 0
    while candidate in used_names:
        suffix += 1
        candidate = f"{name}_{suffix}"
    return candidate


def get_output_names(spec: pytree.TreeSpec, is_output: Sequence[bool]) -> list[str]:
    """`is_output` tells for each leaf of `spec` whether the compiled model returns it."""
    paths = [path for path, keep in zip(_generate_paths(spec), is_output, strict=True) if keep]

    def join_keys(path: _Path) -> str:
        return ".".join(map(str, path))

    def get_short_name(path: _Path) -> str:
        start = next((i for i, key in enumerate(path) if isinstance(key, str)), len(path))
        return join_keys(path[start:])

    counts = Counter(get_short_name(path) or f"output_{i}" for i, path in enumerate(paths))
    names: dict[str, None] = {}
    for index, path in enumerate(paths):
        name = get_short_name(path)
        if not name:
            name = f"output_{index}"
        elif counts[name] > 1:
            name = join_keys(path)
        names[make_unique_name(name, names)] = None
    return list(names)
