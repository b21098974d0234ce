"""Where a large result starts.

A load waits for a recent store to the same place in another page. NumPy's large arrays start 16
bytes into a page, so the stores to a result that starts with a page stay behind the loads.
"""

RESULT_ALIGNMENT = 4096
