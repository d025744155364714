"""How far a local model's download and loading have got."""

import io
import sys
from typing import Any

from tqdm import tqdm


class Progress:
    """The current stage of loading, and the share of it that is done. A terminal also gets a bar for each stage."""

    def __init__(self) -> None:
        self.stage, self.share = "starting", 0.0

    def bar(self, stage: str) -> Any:
        """A class of progress bar that reports here, to pass wherever a tqdm class is taken."""
        progress = self

        class Bar(tqdm):  # type: ignore[type-arg]
            def __init__(self, *arguments: Any, **options: Any) -> None:
                # The hub also makes bars for the files and the network, but that of the bytes on disk says most.
                self.is_wanted = stage != "downloading" or (
                    options.get("unit") == "B" and options.get("desc") != "Downloading bytes"
                )
                file = sys.stderr if self.is_wanted and sys.stderr.isatty() else io.StringIO()
                own: dict[str, Any] = {
                    "desc": stage,
                    "file": file,
                    "leave": False,
                    "disable": False,
                    "bar_format": None,
                }
                super().__init__(*arguments, **options | own)

            def display(self, *arguments: Any, **options: Any) -> Any:
                if self.is_wanted and self.total:
                    progress.stage, progress.share = stage, min(self.n / self.total, 1.0)
                return super().display(*arguments, **options)

        return Bar
