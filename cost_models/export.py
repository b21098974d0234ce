"""Writes a learned model as a package that pip can install."""

import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path

import jinja2

from fusetune.cost_models.learned import LearnedModel
from fusetune.cost_models.plugins import BUILT_IN, ENTRY_POINT_GROUP, CostModelError

_TEMPLATES = Path(__file__).parent / "templates"
_NAME = re.compile(r"[a-zA-Z0-9]+([-_.][a-zA-Z0-9]+)*")
_PACKAGE_FILES = "__init__.py", "model.json"


def export_python(
    model_path: str | os.PathLike[str], out_dir: str | os.PathLike[str], name: str | None = None
) -> Path:
    """Write the plugin into `out_dir`, which must be new, empty or an earlier export."""
    model, folder = LearnedModel.load(model_path), Path(out_dir)
    name = plugin_name(folder, name)
    package = _package(name)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES / "python"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        finalize=_plain,
    )
    values = {"name": name, "package": package, "group": ENTRY_POINT_GROUP, "model": model}
    # The project file comes first: it marks the folder as ours, should the rest be interrupted.
    files = {
        path: templates.get_template(f"{Path(path).name}.jinja").render(values)
        for path in ("pyproject.toml", "README.md", f"{package}/__init__.py")
    }
    files[f"{package}/model.json"] = model.to_json()
    try:
        if folder.exists() and any(folder.iterdir()):
            _clear_earlier_export(folder, package)
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, "utf-8")
    except OSError as error:
        raise CostModelError(f"cannot export to {folder}: {error.strerror}") from None
    return folder


def plugin_name(folder: Path, name: str | None = None) -> str:
    """The name under which the plugin registers: as given, or else after its folder."""
    if name is None:
        name = "-".join(each[0] for each in _NAME.finditer(folder.resolve().name)) or "learned"
    if not _NAME.fullmatch(name):
        raise CostModelError(
            f"{name!r} cannot name a plugin: use letters and digits, with - _ or . between them"
        )
    if name in BUILT_IN:
        raise CostModelError(f"{name!r} is the name of a built-in cost model: choose another")
    return name


def _package(name: str) -> str:
    return "fusetune_model_" + re.sub(r"[-.]", "_", name.lower())


def _plain(value: object) -> str:
    """Whatever a model file holds, it reaches a template with no quotes, markup or line breaks."""
    return re.sub(r"[^\w .,()@+-]", " ", str(value))


def _clear_earlier_export(folder: Path, package: str) -> None:
    try:
        project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))
        earlier = _package(project["tool"]["fusetune"]["exported"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        earlier = ""
    if not earlier.isidentifier():
        raise CostModelError(
            f"{folder} is not empty and is not an earlier export: choose another folder"
        )
    if earlier != package:
        for file in _PACKAGE_FILES:
            (folder / earlier / file).unlink(missing_ok=True)
        with suppress(OSError):  # it stays if it holds anything else
            (folder / earlier).rmdir()
