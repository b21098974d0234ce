"""What can go wrong with a database."""

from fusetune.compiler.errors import FusetuneError


class StoreError(FusetuneError):
    """A database cannot be opened, read or written."""


class NoStoreError(StoreError):
    """Nothing has been stored at this place yet."""
