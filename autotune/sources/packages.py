"""Gives a Python file the package that it lies in, for its relative imports."""

import hashlib
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path


def package_of(folder: Path) -> str:
    """A name under which the folder can be imported. Nothing is imported yet.

    It is the package's own name, so that relative and absolute imports give the same modules,
    unless that name means something else here or the folder has no `__init__.py`.
    """
    root = next((each for each in (folder, *folder.parents) if not _is_package(each)), folder)
    if parts := folder.relative_to(root).parts:
        if str(root) not in sys.path:
            sys.path.append(str(root))
        found, own = find_spec(parts[0]), root / parts[0] / "__init__.py"
        if found and found.origin and Path(found.origin).resolve() == own.resolve():
            return ".".join(parts)
    return ".".join([_private_package(root), *parts])


def _is_package(folder: Path) -> bool:
    return "." not in folder.name and os.path.isfile(folder / "__init__.py")


def _private_package(folder: Path) -> str:
    name = f"_source_{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules.setdefault(name, module_from_spec(spec))
    return name
