"""Records the README's animation of the live page: the campus demo as a time lapse. It needs Chromium and faketime.

python -m benchmarks.animation
"""

import asyncio
import io
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from tests.browser import chromium, open_page
from tests.support import ROOT, Daemon, eventually, program

SPEED = 12  # times real time
FRAMES, COLOURS = 26, 96
INTERVAL, SHOWN = 0.8, 320  # seconds between frames as they are taken, and milliseconds as they are played


def undecided(daemon):
    """A walker that has just set out, and has a few minutes to go to a goal that is not yet clear."""
    for posterior in daemon.json("/v1/goals") or ():
        if (
            posterior["status"] == "tracking"
            and 0.35 < (best := posterior["goals"][0])["p"] < 0.6
            and 270 < best["eta"] < 420
        ):
            return posterior["agent"]
    return None


async def record(daemon):
    url, frames = f"{daemon.http}/#{eventually(lambda: undecided(daemon), 300)}", []
    async with chromium() as browser, open_page(browser, url, viewport={"width": 1000, "height": 590}) as page:
        await page.locator("#chart").wait_for()
        for _ in range(FRAMES):
            await asyncio.sleep(INTERVAL)
            frames.append(Image.open(io.BytesIO(await page.screenshot())).convert("RGB"))
    return frames


def save(frames, path):
    """With one palette and no dithering, what stands still is the same in every frame, and is stored once."""
    sample = Image.fromarray(np.vstack(frames[:: FRAMES // 4]))
    palette = sample.quantize(COLOURS, Image.Quantize.FASTOCTREE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(
        path,
        save_all=True,
        append_images=rest,
        duration=SHOWN,
        lossless=True,
        quality=100,
        method=5,
        minimize_size=True,
    )


if __name__ == "__main__":
    library = next(Path(program("faketime", "faketime")).parents[1].glob("lib/**/libfaketimeMT.so.1"))
    with TemporaryDirectory() as scratch, Daemon(Path(scratch), ROOT / "deploy/campus") as demo:
        demo.start("--demo", LD_PRELOAD=str(library), FAKETIME=f"+0 x{SPEED}")
        frames = asyncio.run(record(demo))
    save(frames, ROOT / "docs/page.webp")
