"""What git knows of the folder that a suite lies in."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from fusetune.compiler.errors import FusetuneError

_SECONDS = 5


class GitError(FusetuneError):
    """Git is missing, or refuses."""


def git(folder: Path, *words: str, timeout: float | None = _SECONDS, **environment: str) -> str:
    command, env = (
        ["git", "--no-optional-locks", "-C", str(folder), *words],
        os.environ | environment,
    )
    try:
        done = subprocess.run(command, capture_output=True, timeout=timeout, env=env)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise GitError(f"cannot run git: {error}") from None
    if done.returncode:
        raise GitError(f"git: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).strip()


def commit_of(folder: Path) -> str:
    """With a + if a tracked file has changed since. Empty outside a checkout."""
    with suppress(GitError):
        changes = git(folder, "status", "--porcelain", "--untracked-files=no")
        return git(folder, "rev-parse", "HEAD") + "+" * bool(changes)
    return ""


def copy_revision(folder: Path, revision: str, scratch: Path) -> tuple[Path, Path]:
    """The top of the working tree, and that of the copy. The repository stays as it is."""
    top, copy = Path(git(folder, "rev-parse", "--show-toplevel")), scratch / "tree"
    try:
        commit = git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except GitError:
        raise GitError(
            f"{top} has no revision {revision!r}: in a shallow clone, fetch it"
        ) from None
    for words in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={copy}/")):
        git(top, *words, timeout=None, GIT_INDEX_FILE=str(scratch / "index"))
    return top, copy
