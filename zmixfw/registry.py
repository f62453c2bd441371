"""Find kernels, constraints, trainers and back ends by name."""

import difflib
import os
import threading
import warnings
from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any, NamedTuple, TypeVar

import pluggy

from zmixfw.part import Part

P = TypeVar("P", bound=Part)
KINDS = ("kernel", "constraint", "trainer", "backend")
RUN_TIME = "register()"

hookimpl = pluggy.HookimplMarker("zmixfw")
hookspec = pluggy.HookspecMarker("zmixfw")


class Hooks:
    """What a plugin may implement. Each hook returns a mapping from names to classes."""

    @hookspec
    def zmixfw_kernels(self) -> Any:
        """Kernel families."""

    @hookspec
    def zmixfw_constraints(self) -> Any:
        """Constraint schemes."""

    @hookspec
    def zmixfw_trainers(self) -> Any:
        """Trainers."""

    @hookspec
    def zmixfw_backends(self) -> Any:
        """Back ends."""


class PluginWarning(UserWarning):
    """A plugin could not be used."""


class Entry(NamedTuple):
    """A registered part."""

    kind: str
    name: str
    provider: str
    cls: type[Any]


class Registry:
    """The parts on offer, and what went wrong with each plugin that failed."""

    def __init__(self, discover: bool) -> None:
        self.entries = list(_built_in)
        self.failures: list[str] = []
        self._discover = discover

    def load(self) -> None:
        if self._discover:
            for point in sorted(metadata.entry_points(group="zmixfw"), key=lambda point: point.value):
                self.add_plugin(point.dist.name if point.dist else point.name, point.load)

    def add_plugin(self, provider: str, load: Callable[[], object]) -> None:
        # A manager for each plugin, so that one plugin's fault cannot touch another's hooks.
        manager = pluggy.PluginManager("zmixfw")
        manager.add_hookspecs(Hooks)
        try:
            plugin = load()
            manager.register(plugin, provider)
            manager.check_pending()
            if not manager.get_hookcallers(plugin):
                raise ValueError("it has no function marked with @zmixfw.hookimpl")
            entries = [
                _entry(kind, name, provider, cls)
                for kind in KINDS
                for offered in getattr(manager.hook, f"zmixfw_{kind}s")()
                for name, cls in _as_mapping(offered).items()
            ]
        except (Exception, SystemExit) as error:
            self.failures.append(f"Plugin {provider!r} was skipped: {type(error).__name__}: {error}")
        else:
            self.entries += [entry for entry in entries if entry not in self.entries]

    def find(self, kind: str, name: str) -> Entry:
        offered = [entry for entry in self.entries if entry.kind == kind]
        matches = [entry for entry in offered if entry.name == name]
        if len({entry.cls for entry in matches}) == 1:
            return matches[0]
        if matches:
            providers = " and ".join(repr(entry.provider) for entry in matches)
            raise ValueError(
                f"The {kind} name {name!r} is provided by both {providers}. "
                "Pass an instance, or remove one of them."
            )
        names = sorted({entry.name for entry in offered})
        nearest = [name.upper()] * (name.upper() in names) or difflib.get_close_matches(
            name.lower(), names, n=1
        )
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        hint = " In Python, join instances, as in AdaptiveR() & Dirichlet()." if "&" in name else hint
        known = f"Unknown {kind} {name!r}.{hint} Installed: {', '.join(names)}."
        raise ValueError(" ".join([known, *self.failures]))


def _as_mapping(offered: object) -> Mapping[str, Any]:
    if not isinstance(offered, Mapping):
        raise TypeError(f"a hook must return a dict of names and classes, not {offered!r}")
    return offered


def _entry(kind: str, name: str, provider: str, cls: Any) -> Entry:
    if not (isinstance(name, str) and isinstance(cls, type) and getattr(cls, "kind", None) == kind):
        raise TypeError(f"{name!r} must name a subclass of {kind.title()}, not {cls!r}")
    return Entry(kind, name, provider, cls)


_lock = threading.RLock()
_registry: Registry | None = None
_built_in: list[Entry] = []


def add_built_in(classes: Mapping[str, type[Part]]) -> None:
    """Offer classes by name. The packages of kernels, schemes and trainers call this as they are imported."""
    entries = [_entry(cls.kind, name, "zmixfw", cls) for name, cls in classes.items()]
    with _lock:
        _built_in.extend(entries)
        if _registry is not None:
            _registry.entries = entries + _registry.entries


def get_registry() -> Registry:
    """The process's registry. Plugins load on first use, unless `ZMIXFW_PLUGINS=0`."""
    global _registry
    with _lock:
        if _registry is None:
            # Set before loading: a plugin may call `register` as it is imported.
            _registry = Registry(discover=os.environ.get("ZMIXFW_PLUGINS") != "0")
            _registry.load()
            for failure in _registry.failures:
                warnings.warn(failure, PluginWarning, stacklevel=2)
        return _registry


def register(name: str, cls: type[P]) -> type[P]:
    """Make a class of kernel, constraint, trainer or back end available by name in this process.

    A second call with the same name replaces the first, so a notebook cell can be run again.

    Example:
        >>> from zmixfw.trainers import EM
        >>> class MyEM(EM): ...
        >>> register("my-em", MyEM).__name__
        'MyEM'
    """
    if getattr(cls, "kind", None) not in KINDS:
        raise TypeError(f"register needs a subclass of Kernel, Constraint, Trainer or Backend; got {cls!r}.")
    entry = _entry(cls.kind, name, RUN_TIME, cls)
    registry = get_registry()
    with _lock:
        registry.entries = [*(old for old in registry.entries if old[:3] != entry[:3]), entry]
    return cls


def resolve(base: type[P], part: Any) -> P:
    """Turn a name or an instance into a validated instance of `base` that the caller may keep."""
    if isinstance(part, str):
        part = get_registry().find(base.kind, part).cls()
    if not isinstance(part, base):
        hint = f" Did you mean {part.__name__}()?" if isinstance(part, type) else ""
        raise ValueError(f"{base.kind} must be a name or a {base.__name__} instance; got {part!r}.{hint}")
    part.validate()
    return part.replace()
