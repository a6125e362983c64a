"""A network as text: the settings of our torso, or the import path and fields of a user's."""

import dataclasses
from typing import Any

import flax.linen as nn

from purejaxrl.core.errors import UsageError
from purejaxrl.core.imports import Role, import_path, load_object, require_path
from purejaxrl.networks.torso import Torso


def _is_network(maker: object) -> bool:
    return issubclass(maker if isinstance(maker, type) else type(maker), nn.Module)


_NETWORK = Role("network", "Flax Linen class", _is_network)


def network_settings(network: nn.Module) -> dict[str, Any]:
    """Describe a network in values that TOML and JSON can hold.

    Args:
        network: `Torso`, or a user's module.

    Returns:
        Its fields and, for a user's module, its import path under "path". A module that these
        could not rebuild has only the path `<its class's name>`.
    """
    fields = [f for f in dataclasses.fields(network) if f.name not in ("parent", "name")]
    values = {field.name: getattr(network, field.name) for field in fields}
    plain = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if _is_plain(value)
    }
    if type(network) is Torso:
        return plain
    if "path" in values or any(f.name not in plain and values[f.name] != f.default for f in fields):
        return {"path": f"<{type(network).__name__}>"}
    return {"path": import_path(type(network)), **plain}


def network_from_path(path: str, fields: dict[str, Any], prefix: str) -> nn.Module:
    """Build a user's network from its description.

    Args:
        path: `module:name` of a Flax module, of its class, or of a function that makes one.
        fields: The keyword arguments to make it with. Lists become tuples.
        prefix: Goes before a field's name in an error message.

    Returns:
        The module.
    """
    if not isinstance(path, str):
        raise UsageError(f"{prefix}path must be an import path, module:name, not {path!r}.")
    require_path(path, "network")
    maker = load_object(path, _NETWORK)
    if isinstance(maker, nn.Module):
        maker = maker.clone
    try:
        network = maker(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})
    except TypeError as error:
        raise UsageError(
            f"Cannot build {path}: {error}. Set its fields as {prefix}NAME."
        ) from error
    if not isinstance(network, nn.Module):
        raise UsageError(f"{path} must make a Flax Linen module, not {type(network).__name__}.")
    return network


def _is_plain(value: object) -> bool:
    items = value if isinstance(value, tuple) else [value]
    return all(isinstance(item, bool | int | float | str) for item in items)
