"""The `gateway` command with no run put in a list: the baseline for what the indexes cost."""

import sys
from unittest.mock import patch

from gateway.cli.main import main

if __name__ == "__main__":
    with patch("gateway.store.run_lists.listing", lambda plan, seconds: []):
        sys.exit(main())
