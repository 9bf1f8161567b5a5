"""What every stage shares: options, learned values, and scikit-learn's conventions for both."""

import inspect
from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import MISSING, field
from functools import cache, cached_property, wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar

from fastfa.errors import FastfaError, NotFittedError

Value = TypeVar("Value")


def learned(shape: str | None = None) -> Any:
    """Declare a value that ``fit`` sets. Loading a model checks arrays against ``shape``."""
    return field(init=False, metadata={"shape": shape})


def _taking_x_and_y(fit: Callable[..., Any]) -> Callable[..., Any]:
    """Let a method take its data as ``X`` and its labels as ``y``, scikit-learn's names."""
    names = list(inspect.signature(fit).parameters)
    labels = next((name for name in names if name in ("speakers", "is_target")), None)
    if "X" in names or len(names) < 2:
        return fit
    own_names = {"X": names[1]} | ({"y": labels} if labels and "y" not in names else {})

    @wraps(fit)
    def renaming(*arguments: Any, **keywords: Any) -> Any:
        renamed = {own: keywords.pop(name) for name, own in own_names.items() if name in keywords}
        return fit(*arguments, **keywords, **renamed)

    return renaming


class Estimator:
    """A stage. Its options are its constructor's arguments, and its learned values end in ``_``.

    That is scikit-learn's contract, so its ``clone``, ``Pipeline`` and ``GridSearchCV`` work on
    any stage. ``fit`` trains copies of the stages that it was given as options.
    """

    def __init_subclass__(cls) -> None:
        if "__repr__" not in vars(cls):  # or ``dataclass`` would write one that shows everything
            cls.__repr__ = Estimator.__repr__  # type: ignore[method-assign]
        for name in vars(cls).keys() & {"fit", "fit_transform"}:
            setattr(cls, name, _taking_x_and_y(vars(cls)[name]))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give each option by its name.

        With ``deep``, those of inner stages are there too, named like ``plda__rank`` or
        ``branches__lvm__embedding__rank``.
        """
        options = {name: getattr(self, name) for name in _defaults(type(self))}
        if deep:
            for path, stage in self._inner_stages().items():
                options |= {f"{path}__{key}": x for key, x in stage.get_params().items()}
        return options

    def _inner_stages(self) -> dict[str, "Estimator"]:
        """The stages among the options. One in a list, such as a branch, goes by its ``name``."""
        stages = {}
        for name, value in self.get_params(deep=False).items():
            if isinstance(value, Estimator):
                stages[name] = value
            elif isinstance(value, list | tuple):
                stages |= {f"{name}__{x.name}": x for x in value if isinstance(x, Estimator)}  # type: ignore[attr-defined]
        return stages

    def set_params(self, **options: Any) -> Self:
        """Change options by the names that ``get_params`` gives, and check them."""
        own = {key: x for key, x in options.items() if key in _defaults(type(self))}
        type(self)(**self.get_params(deep=False) | own)  # refuses them before anything changes
        for name, value in own.items():
            setattr(self, name, value)
        rest = {key: x for key, x in options.items() if key not in own}
        for path, stage in self._inner_stages().items():
            keys = [key for key in rest if key.startswith(f"{path}__")]
            stage.set_params(**{key.removeprefix(f"{path}__"): rest.pop(key) for key in keys})
        if rest:
            known = ", ".join(self.get_params())
            raise FastfaError(
                f"{type(self).__name__} has no option {next(iter(rest))!r}, only {known}"
            )
        return self

    def __post_init__(self) -> None:
        """Refuse options that cannot work."""

    def __repr__(self) -> str:
        options, defaults = self.get_params(deep=False), _defaults(type(self))
        changed = [f"{name}={x!r}" for name, x in options.items() if repr(x) != defaults[name]]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __setattr__(self, name: str, value: object) -> None:
        if name.endswith("_") or name in _defaults(type(self)):
            for derived in _derived_names(type(self)):  # they were computed from the old value
                vars(self).pop(derived, None)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        derived = _derived_names(type(self))
        return {name: value for name, value in vars(self).items() if name not in derived}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in getattr(type(self), "__dataclass_fields__", ()):
                raise NotFittedError(f"this {type(self).__name__} is not trained: call fit first")
            return object.__getattribute__(self, name)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags  # only scikit-learn calls this

        transformer = TransformerTags() if hasattr(self, "transform") else None
        return Tags(None, TargetTags(required=False), transformer_tags=transformer)


# ``cache``, typed so that mypy takes a class for a hashable argument.
_once_per_class: Callable[[Callable[[type], Any]], Callable[[type], Any]] = cache


@_once_per_class
def _defaults(kind: type) -> dict[str, str | None]:
    """The name of each option of a class, and the ``repr`` of its default if it has one."""
    fields = getattr(kind, "__dataclass_fields__", {})
    defaults: dict[str, str | None] = {}
    for name, parameter in inspect.signature(kind).parameters.items():
        if name in fields and fields[name].default_factory is not MISSING:
            defaults[name] = repr(fields[name].default_factory())
        else:
            defaults[name] = (
                None if parameter.default is parameter.empty else repr(parameter.default)
            )
    return defaults


@_once_per_class
def _derived_names(kind: type) -> frozenset[str]:
    members = (item for parent in kind.__mro__ for item in vars(parent).items())
    return frozenset(name for name, member in members if isinstance(member, cached_property))


def require_methods(stage: Estimator, base: type, *names: str) -> None:
    """Refuse a stage of the user's that leaves one of these methods to its base class."""
    if missing := [name for name in names if getattr(type(stage), name) is getattr(base, name)]:
        raise FastfaError(f"{type(stage).__name__} needs the method(s) {', '.join(missing)}")


def learned_values(stage: Estimator) -> dict[str, Any]:
    """The values that ``fit`` has set, by name. An untrained stage has none."""
    return {k: x for k, x in vars(stage).items() if k.endswith("_") and not k.startswith("_")}


def with_learned(stage: Value, **values: Any) -> Value:
    """Make a copy of a trained stage, with some of its learned values replaced."""
    other = copy(stage)
    for name, value in values.items():
        setattr(other, name, value)
    return other


def clone(value: Value, **changes: Any) -> Value:
    """Make an untrained copy of a stage or a list of stages, with any options changed."""
    if isinstance(value, Estimator):
        options = {name: clone(x) for name, x in value.get_params(deep=False).items()}
        return type(value)(**options | changes)
    if isinstance(value, list):
        return [clone(item) for item in value]  # type: ignore[return-value]
    return deepcopy(value)
