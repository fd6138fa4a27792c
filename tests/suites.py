"""Where the conformance suites of other projects are. Tests that need one skip if it is absent."""

import os
from pathlib import Path

SUITES = Path(os.environ.get("MLGRAPH_SUITES") or Path(__file__).parents[2] / "shared")
