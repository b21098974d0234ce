"""Writes a learned model as a package that pip can install, or as a pass plugin for MLIR."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from fusetune.compiler.files import OutputKind, in_the_way, write_text
from fusetune.cost_models.callback import DYNAMIC_SIZE, EDGE_FEATURES, WORK
from fusetune.cost_models.learned import LearnedModel
from fusetune.cost_models.plugins import BUILT_IN, ENTRY_POINT_GROUP, CostModelError

_TEMPLATES = Path(__file__).parent / "templates"
_NAME = re.compile(r"[a-zA-Z0-9]+([-_.][a-zA-Z0-9]+)*")
_PACKAGE_FILES = "__init__.py", "model.json"
_MLIR_FILES = "CMakeLists.txt", "README.md", "fusion_model.h", "fusion_control.h", "plugin.cpp"
_EXPORTED = re.compile(rf'^\[tool\.fusetune\]\s+exported = "({_NAME.pattern})"', re.MULTILINE)
_VERSION = re.compile(r'^version = "([0-9]{1,20})\.([0-9]{1,20})"', re.MULTILINE)

# An export is a whole folder, and one file in it tells whose it is.
_PROJECT_FILE = OutputKind("a plugin", rb".*\n" + _EXPORTED.pattern[1:].encode())
_BUILD_FILE = OutputKind("a pass", rb"# Written by `fusetune export`")


class _Verbatim(str):
    """Text of our own, which a template takes as it is."""


def export_python(
    model: LearnedModel, out_dir: str | os.PathLike[str], name: str | None = None
) -> Path:
    """Write a package into `out_dir`, which must be new, empty or an earlier export."""
    folder = Path(out_dir)
    name = plugin_name(folder, name)
    package, earlier = _package(name), earlier_plugin(folder)
    values = {"name": name, "package": package, "group": ENTRY_POINT_GROUP, "model": model}
    values["version"] = _next_version(_project_text(folder) if earlier else "")
    # The project file comes first: it marks the folder as ours, should the rest be interrupted.
    files = _rendered("python", ["pyproject.toml", "README.md", f"{package}/__init__.py"], values)
    files[f"{package}/model.json"] = model.to_json()
    _write(folder, files)
    if earlier and _package(earlier) != package:
        _remove_package(folder / _package(earlier))
    return folder


def export_mlir(model: LearnedModel, out_dir: str | os.PathLike[str]) -> Path:
    """Write the fusion callback as C++ into `out_dir`: new, empty or an earlier export."""
    check_mlir_folder(folder := Path(out_dir))
    values = {"model": model, "features": EDGE_FEATURES, "work": WORK, "dynamic_size": DYNAMIC_SIZE}
    _write(folder, _rendered("mlir", _MLIR_FILES, values))
    return folder


def earlier_plugin(folder: Path) -> str | None:
    """The name of the plugin that was exported there. Raises if the folder holds something else."""
    is_export = _holds_export(folder, "pyproject.toml", _PROJECT_FILE)
    found = _EXPORTED.search(_project_text(folder)) if is_export else None
    return found[1] if found else None


def check_mlir_folder(folder: Path) -> None:
    _holds_export(folder, _MLIR_FILES[0], _BUILD_FILE)


def model_in_plugin(folder: Path, name: str) -> Path:
    return folder / _package(name) / "model.json"


def plugin_name(folder: Path, name: str | None = None) -> str:
    """The name under which the plugin registers: as given, or else after its folder."""
    if name is None:
        name = "-".join(each[0] for each in _NAME.finditer(folder.resolve().name)) or "model"
    if not _NAME.fullmatch(name):
        raise CostModelError(
            f"{name!r} cannot name a plugin: use letters and digits, with - _ or . between them"
        )
    if name in BUILT_IN:
        raise CostModelError(f"{name!r} is the name of a built-in cost model: choose another")
    return name


def _package(name: str) -> str:
    return "fusetune_model_" + re.sub(r"[-.]", "_", name.lower())


def _rendered(kind: str, paths: Sequence[str], values: Mapping[str, object]) -> dict[str, str]:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES / kind),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        finalize=_plain,
    )
    templates.filters["code"] = _Verbatim
    return {p: templates.get_template(f"{Path(p).name}.jinja").render(values) for p in paths}


def _plain(value: object) -> str:
    """Whatever a model file holds, it reaches a template with no quotes, markup or line breaks."""
    return value if isinstance(value, _Verbatim) else re.sub(r"[^\w .,()@+-]", " ", str(value))


def _holds_export(folder: Path, file: str, kind: OutputKind) -> bool:
    """False if the folder is new or empty."""
    try:
        if not (folder.exists() and any(folder.iterdir())):
            return False
        if kind.is_at(folder / file):
            return True
    except OSError as error:
        raise CostModelError(f"cannot export to {folder}: {error.strerror}") from None
    raise in_the_way(folder, f"an earlier export of {kind.name}")


def _project_text(folder: Path) -> str:
    return (folder / "pyproject.toml").read_text("utf-8", "replace")


def _next_version(earlier_project: str) -> str:
    """The day and the microsecond in UTC, or more if an earlier export's clock was ahead."""
    now = datetime.now(UTC)
    version = int(f"{now:%Y%m%d}"), int(f"{now:%H%M%S%f}")
    if earlier := _VERSION.search(earlier_project):
        version = max(version, (int(earlier[1]), int(earlier[2]) + 1))
    return "{}.{}".format(*version)


def _write(folder: Path, files: Mapping[str, str]) -> None:
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            write_text(folder / path, text)
    except OSError as error:
        raise CostModelError(f"cannot export to {folder}: {error.strerror}") from None


def _remove_package(package: Path) -> None:
    with suppress(OSError):  # it stays if it holds anything else
        for file in _PACKAGE_FILES:
            (package / file).unlink(missing_ok=True)
        package.rmdir()
