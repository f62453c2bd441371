"""The list of all parts."""

from zmixfw import backends, constraints, kernels, trainers  # noqa: F401  (each registers its built-in parts)
from zmixfw.registry import KINDS, Entry, get_registry


def list_parts() -> list[Entry]:
    """Every registered part, as named tuples of (kind, name, provider, cls).

    Example:
        >>> [part.provider for part in list_parts() if part.name == "full"]
        ['zmixfw']
    """
    return sorted(get_registry().entries, key=lambda entry: (KINDS.index(entry.kind), entry[1:3]))
