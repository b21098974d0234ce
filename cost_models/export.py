"""Writes a learned model as a package that pip can install, or as a pass plugin for MLIR."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import jinja2

from fusetune.compiler.files import write_text
from fusetune.cost_models.callback import DYNAMIC_SIZE, EDGE_FEATURES, WORK
from fusetune.cost_models.learned import LearnedModel
from fusetune.cost_models.plugins import BUILT_IN, ENTRY_POINT_GROUP, CostModelError

_TEMPLATES = Path(__file__).parent / "templates"
_NAME = re.compile(r"[a-zA-Z0-9]+([-_.][a-zA-Z0-9]+)*")
_PACKAGE_FILES = "__init__.py", "model.json"
_MLIR_FILES = "CMakeLists.txt", "README.md", "fusion_model.h", "fusion_control.h", "plugin.cpp"


class _Verbatim(str):
    """Text of our own, which a template takes as it is."""


def export_python(
    model: LearnedModel, out_dir: str | os.PathLike[str], name: str | None = None
) -> Path:
    """Write a package into `out_dir`, which must be new, empty or an earlier export."""
    folder = Path(out_dir)
    name = plugin_name(folder, name)
    package = _package(name)
    values = {"name": name, "package": package, "group": ENTRY_POINT_GROUP, "model": model}
    # The project file comes first: it marks the folder as ours, should the rest be interrupted.
    files = _rendered("python", ["pyproject.toml", "README.md", f"{package}/__init__.py"], values)
    files[f"{package}/model.json"] = model.to_json()
    return _write(folder, files, lambda: _clear_earlier_package(folder, package))


def export_mlir(model: LearnedModel, out_dir: str | os.PathLike[str]) -> Path:
    """Write the fusion callback as C++ into `out_dir`: new, empty or an earlier export."""
    folder = Path(out_dir)
    values = {"model": model, "features": EDGE_FEATURES, "work": WORK, "dynamic_size": DYNAMIC_SIZE}
    files = _rendered("mlir", _MLIR_FILES, values)

    def is_ours() -> bool:
        marker = files[_MLIR_FILES[0]].splitlines()[0].encode()
        build = folder / _MLIR_FILES[0]
        return build.is_file() and build.read_bytes().startswith(marker)

    return _write(folder, files, is_ours)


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


def _write(folder: Path, files: Mapping[str, str], take_over: Callable[[], bool]) -> Path:
    """`take_over` says whether a folder that is not empty holds an earlier export."""
    try:
        if folder.exists() and any(folder.iterdir()) and not take_over():
            raise CostModelError(
                f"{folder} is not empty and is not an earlier export: choose another folder"
            )
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            write_text(folder / path, text)
    except OSError as error:
        raise CostModelError(f"cannot export to {folder}: {error.strerror}") from None
    return folder


def _clear_earlier_package(folder: Path, package: str) -> bool:
    try:
        project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))
        earlier = _package(project["tool"]["fusetune"]["exported"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        earlier = ""
    if not earlier.isidentifier():
        return False
    if earlier != package:
        for file in _PACKAGE_FILES:
            (folder / earlier / file).unlink(missing_ok=True)
        with suppress(OSError):  # it stays if it holds anything else
            (folder / earlier).rmdir()
    return True
