"""The name for a NumPy array of any type and shape. A comment such as `[trip, goal]` beside one gives its axes."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
