"""Connects to a Ray cluster, or starts one on the loopback interface.

All use of Ray's private API is here. If that API changes, starting a cluster fails.
"""

import contextlib
import importlib
import logging
import operator
import os
import secrets
from collections.abc import Iterator
from typing import Any

LOCAL = "local"
# Releases whose network behavior has been audited. Keep in sync with pyproject.toml.
_SUPPORTED_VERSION = "2.61"

# Without this setting, Ray finds the machine's address by connecting a socket to a public DNS
# server, substitutes it for 127.0.0.1, and listens on every interface.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
# If Ray detects a TPU, it queries Google's metadata service.
NO_ACCELERATORS = {"num_gpus": 0, "resources": {"TPU": 0}}


@contextlib.contextmanager
def _override_environment(variables: dict[str, str]) -> Iterator[None]:
    saved = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)


@contextlib.contextmanager
def _override_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    saved = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, saved)


def _import_private(module: str, *attributes: str) -> Any:
    """Imports ray._private.`module`, which must have the dotted paths in `attributes`."""
    try:
        imported = importlib.import_module(f"ray._private.{module}")
        operator.attrgetter(*attributes)(imported)
    except (ImportError, AttributeError) as error:
        raise OSError(f"--ray needs the API of Ray {_SUPPORTED_VERSION}: {error}") from None
    return imported


@contextlib.contextmanager
def _import_ray(environment: dict[str, str]) -> Iterator[Any]:
    """Ray reads `environment` when its processes start, and when its module is first imported."""
    with _override_environment({"RAY_USAGE_STATS_ENABLED": "0", **environment}):
        try:
            import ray
        except ModuleNotFoundError:
            raise ModuleNotFoundError("--ray needs Ray: pip install 'tensmith[ray]'") from None
        constants = _import_private("ray_constants", "ENABLE_RAY_CLUSTER")
        is_remote = constants.ENABLE_RAY_CLUSTER and not _LOOPBACK.keys() <= environment.keys()
        with _override_attribute(constants, "ENABLE_RAY_CLUSTER", is_remote):
            yield ray


@contextlib.contextmanager
def import_loopback_ray() -> Iterator[Any]:
    """Yields `ray`. A node started in the block listens on 127.0.0.1 and contacts no other host.

    An authentication token excludes the machine's other users.
    """
    secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with _import_ray({**_LOOPBACK, **secret}) as ray:
        if not ray.__version__.startswith(f"{_SUPPORTED_VERSION}."):
            raise OSError(
                f"a local cluster needs Ray {_SUPPORTED_VERSION} to listen only on 127.0.0.1, got "
                f"{ray.__version__}; pip install 'tensmith[ray]', or pass --ray ADDRESS"
            )
        authentication = _import_private("authentication_test_utils", "reset_auth_token_state")
        authentication.reset_auth_token_state()
        # Even with the dashboard and usage statistics off, this server queries three cloud
        # metadata services. Ray has no option to disable it.
        node_class = _import_private("node", "Node.start_api_server").Node
        with _override_attribute(node_class, "start_api_server", lambda *_, **__: None):
            yield ray


def _initialize_ray(ray: Any, address: str, options: dict[str, Any]) -> None:
    try:
        ray.init(address, **options)
    except Exception as error:  # Ray raises the base class for some errors.
        attempt = "start Ray" if address == LOCAL else f"join the Ray cluster at {address}"
        raise OSError(f"cannot {attempt}: {error}") from error


@contextlib.contextmanager
def connect_to_cluster(address: str, local_cpus: int | None = None) -> Iterator[Any]:
    """Yields `ray`, connected for the block. A task's exception is re-raised unwrapped."""
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == LOCAL:
        module = import_loopback_ray()
        options |= {"num_cpus": local_cpus, "include_dashboard": False, **NO_ACCELERATORS}
    else:
        module = _import_ray(_LOOPBACK if address.startswith(_LOOPBACK_HOSTS) else {})
    with module as ray:
        if ray.is_initialized():
            raise ValueError("this process is connected to Ray already")
        try:
            _initialize_ray(ray, address, options)
            yield ray
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise OSError(f"Ray failed: {error}") from None
        finally:
            ray.shutdown()
