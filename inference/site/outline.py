"""The outline of a floor that was mapped as an occupancy grid. It is kept only to be drawn."""

from pathlib import Path

import msgspec

from tomd.inference.site.graph import report_damage

OUTLINE_FILE = "outline.json"

Outline = list[list[tuple[float, float]]]  # closed rings of x and y; a point inside an odd number of them is free


def save_outline(folder: Path, outline: Outline) -> None:
    """An empty outline removes the folder's."""
    if outline:
        (draft := folder / f"{OUTLINE_FILE}.new").write_bytes(msgspec.json.encode(outline))
        draft.replace(folder / OUTLINE_FILE)
    else:
        (folder / OUTLINE_FILE).unlink(missing_ok=True)


def load_outline(folder: Path) -> Outline:
    with report_damage(path := folder / OUTLINE_FILE):
        return msgspec.json.decode(path.read_bytes(), type=Outline) if path.exists() else []
