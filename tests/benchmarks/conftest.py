"""Makes the checkout's benchmarks/ importable, since it is not installed with the package."""

import sys
from pathlib import Path

# Last on the path, so that the checkout's fastload/ never hides an installed one.
sys.path.append(str(Path(__file__).parents[2]))
