"""`tensmith devices`."""

import argparse

from tensmith.cli.common import (
    EXIT_CHECK_FAILED,
    add_json_flag,
    format_byte_size,
    print_json,
    print_table,
)
from tensmith.cli.tvm_compat.parser import Commands


def add_parsers(commands: Commands) -> None:
    parser = commands.add_parser("devices", help="list the devices, or check one")
    parser.set_defaults(handler=lambda args: (_check_device if args.check else _list_devices)(args))
    parser.add_argument(
        "--check", metavar="DEVICE", help="test a device, by its name or its plugin's path"
    )
    add_json_flag(parser)


def _list_devices(arguments: argparse.Namespace) -> None:
    from tensmith import devices

    kinds = devices.available()
    if arguments.json:
        print_json([k._asdict() | {"devices": [d._asdict() for d in k.devices]} for k in kinds])
        return
    rows = [["Device", "Description", "Memory", "Free", "Library"]]
    rows.append(["cpu", "This machine's CPU", "", "", "built in"])
    for kind in kinds:
        for name, description, *sizes in kind.devices:
            memory = ["" if size is None else format_byte_size(size) for size in sizes]
            rows.append([name, description, *memory, kind.library or "built in"])
    print_table(rows, numeric_columns=[2, 3])
    if unusable := [kind for kind in kinds if not kind.devices]:
        print("\nNot usable:")
        for kind in unusable:
            print(f"  {kind.name}: {kind.problem or 'its device count is 0'}")


def _check_device(arguments: argparse.Namespace) -> int:
    from tensmith import devices

    is_path = "/" in arguments.check or arguments.check.endswith(".so")
    checks = devices.check(devices.load(arguments.check) if is_path else arguments.check)
    if arguments.json:
        print_json([check._asdict() for check in checks])
    else:
        print_table(checks, numeric_columns=[])
    return EXIT_CHECK_FAILED if any(check.outcome == "failed" for check in checks) else 0
