"""For those who go on with a database after an interrupt."""

import gc
import traceback


def release_locks(interrupt: BaseException) -> None:
    """Its frames may hold an open cursor, for whose lock the next write would wait in vain."""
    traceback.clear_frames(interrupt.__traceback__)
    gc.collect()
