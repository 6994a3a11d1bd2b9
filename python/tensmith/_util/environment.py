import os


def is_switch_on(name: str) -> bool:
    """An environment switch is off if it is unset, empty or 0."""
    return os.environ.get(name, "") not in ("", "0")
