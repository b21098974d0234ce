"""Finds the cost model that a user names, and keeps a faulty one from misleading the compiler."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fusetune.compiler.errors import FusetuneError, PerformanceWarning
from fusetune.compiler.fusion.control import Control
from fusetune.compiler.target import Target
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.features import FEATURES
from fusetune.cost_models.learned import LearnedModel, built_in_file
from fusetune.cost_models.local import calibrated_file, named_model, stamp
from fusetune.cost_models.protocol import CostModel, Features, doubt_of

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "fusetune.cost_models"


@cache
def built_in_model() -> LearnedModel:
    return LearnedModel.load(built_in_file())


def calibrated_model() -> LearnedModel | None:
    """The one that `fusetune calibrate` has kept for this machine."""
    file = calibrated_file()
    return _calibrated(file, version) if (version := stamp(file)) else None


@lru_cache(1)
def _calibrated(file: Path, version: object) -> LearnedModel | None:
    with suppress(FusetuneError):
        return LearnedModel.load(file)
    return None


def default_model() -> LearnedModel:
    return calibrated_model() or built_in_model()


BUILT_IN: dict[str, Callable[[], CostModel]] = {
    "learned": default_model,
    "analytical": AnalyticalModel,
}


class CostModelError(FusetuneError):
    """A cost model cannot be found, loaded or exported, or does not keep to the protocol."""


@dataclass(frozen=True)
class CheckedModel:
    """A model from outside, whose every answer is checked."""

    name: str
    model: CostModel

    def predict(self, kernels: Sequence[Features]) -> list[float]:
        with _blaming(self.name, "failed to predict"):
            seconds = np.asarray(self.model.predict(kernels), np.float64)
        if seconds.shape != (len(kernels),):
            raise CostModelError(
                f"the cost model {self.name!r} must give one time for each kernel, but for "
                f"{len(kernels)} it gave a result of shape {seconds.shape}"
            )
        if (wrong := seconds[~np.isfinite(seconds) | (seconds < 0)]).size:
            raise CostModelError(
                f"the cost model {self.name!r} predicted {wrong[0]} seconds, but a time must be "
                "finite and at least 0"
            )
        return list(seconds.tolist())

    def doubt(self, kernels: Sequence[Features], target: Target) -> str | None:
        with _blaming(self.name, "failed to say whether it is sure"):
            return doubt_of(self.model, kernels, target)


class Listing(NamedTuple):
    name: str
    origin: str
    error: str | None


def available_models() -> list[Listing]:
    """The built-in and the installed ones. Each is loaded, and asked about one kernel."""
    origins = dict.fromkeys(BUILT_IN, "built in")
    if calibrated_model():
        origins["learned"] = f"calibrated: {calibrated_file()}"
    for entry in _installed():
        package = entry.dist and f"{entry.dist.name} {entry.dist.version}"
        origins.setdefault(entry.name, package or entry.value)

    def fault(name: str) -> str | None:
        try:
            load_cost_model(name).predict([dict.fromkeys(FEATURES, 1.0)])
        except FusetuneError as error:
            return str(error)
        return None

    return [Listing(name, origin, fault(name)) for name, origin in origins.items()]


def load_cost_model(choice: str | os.PathLike[str] | CostModel | None = None) -> CostModel:
    """A built-in or installed model by name, a plugin's folder, a model file, or an object."""
    if choice is None:
        return _from_environment()
    if isinstance(choice, CheckedModel | AnalyticalModel | LearnedModel):
        return choice
    if not isinstance(choice, str | os.PathLike):
        return _checked(getattr(choice, "__name__", type(choice).__name__), choice)
    name = os.fspath(choice)
    if isinstance(choice, str):
        if name in BUILT_IN:
            return BUILT_IN[name]()
        if installed := [each for each in _installed() if each.name == name]:
            return _load_installed(name, installed)
    if os.path.isdir(path := os.path.expanduser(name)):
        return _load_folder(name, Path(path))
    if os.path.exists(path):
        return CheckedModel(name, LearnedModel.load(path))
    names = [*BUILT_IN, *dict.fromkeys(each.name for each in _installed())]
    raise CostModelError(
        f"there is no cost model {name!r}: give a model file, a plugin's folder, or one of these "
        f"names: {', '.join(names)}"
    )


def _from_environment() -> CostModel:
    """A deployment that has lost its model must still run."""
    try:
        return load_cost_model(named_model() or "learned")
    except FusetuneError as error:
        warnings.warn(f"FUSETUNE_COST_MODEL is ignored: {error}", PerformanceWarning, stacklevel=1)
        return default_model()


def learned_in(model: CostModel) -> LearnedModel | None:
    inner = model.model if isinstance(model, CheckedModel) else model
    return inner if isinstance(inner, LearnedModel) else None


def learned_control(cost_model: str | os.PathLike[str] | CostModel | None = None) -> Control:
    """The fusion control callback of a learned model, by default that of `jit`."""
    if (model := learned_in(load_cost_model(cost_model))) is None:
        raise CostModelError("only a model that `fusetune train` wrote has a fusion callback")
    return model.callback


def _installed() -> list["EntryPoint"]:
    from importlib.metadata import entry_points  # too slow an import for a first call

    return sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda each: each.name)


def _load_installed(name: str, entries: Sequence["EntryPoint"]) -> CheckedModel:
    if len(homes := sorted({entry.value for entry in entries})) > 1:
        raise CostModelError(
            f"several installed packages offer a cost model {name!r} ({', '.join(homes)}): "
            "uninstall all but one"
        )
    with _blaming(name, "failed to load"):
        offered = entries[0].load()
    return _checked(name, offered)


def _load_folder(name: str, folder: Path) -> CheckedModel:
    import tomllib
    from importlib.metadata import EntryPoint

    project = folder / "pyproject.toml"
    if not project.is_file():
        raise CostModelError(f"the folder {name!r} is no cost model: it has no pyproject.toml")
    with _blaming(name, "has a damaged pyproject.toml"):
        groups = (
            tomllib.loads(project.read_text("utf-8")).get("project", {}).get("entry-points", {})
        )
        offers = groups.get(ENTRY_POINT_GROUP, {}).items()
        entries = [EntryPoint(key, value, ENTRY_POINT_GROUP) for key, value in offers]
    if len(entries) != 1:
        raise CostModelError(
            f"to load from its folder, the cost model {name!r} needs exactly one entry point in "
            f"the group {ENTRY_POINT_GROUP}, but it has {len(entries)}"
        )
    with _blaming(name, "failed to load"):
        module = importlib.import_module(f"{_package_for(folder)}.{entries[0].module}")
        offered = reduce(getattr, entries[0].attr.split(".") if entries[0].attr else (), module)
    return _checked(name, offered)


def _package_for(folder: Path) -> str:
    """Make the folder a package of its own, so that its modules shadow nobody else's."""
    folder = folder.resolve()
    name = f"_fusetune_plugin_{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder), str(folder / "src")]
    sys.modules.setdefault(name, importlib.util.module_from_spec(spec))
    importlib.invalidate_caches()  # the folder may have been written a moment ago
    return name


def _checked(name: str, offered: object) -> CheckedModel:
    """`offered` is a model, or a class or function that makes one."""
    with _blaming(name, "failed to load"):
        makes_one = isinstance(offered, type) or not isinstance(offered, CostModel)
        model = offered() if makes_one and callable(offered) else offered
    if not isinstance(model, CostModel) or not callable(model.predict):
        raise CostModelError(f"the cost model {name!r} has no method predict(kernels)")
    return CheckedModel(name, model)


@contextmanager
def _blaming(name: str, what: str) -> Iterator[None]:
    try:
        with chdir(os.curdir):  # wherever a plugin moves to, our paths stay
            yield
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise CostModelError(f"the cost model {name!r} {what} ({cause})") from error
