"""What several folders of tests share."""

import os

# FUSETUNE_TEST_EFFORT=20 runs twenty times as many random cases.
EFFORT = int(os.environ.get("FUSETUNE_TEST_EFFORT", "1"))
