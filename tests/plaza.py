"""The town as a site in metres: a plaza 60 m square, with x to the east and y to the north of its corner."""

import dataclasses
import shutil

import numpy as np
from msgspec.structs import replace

from tests.support import MONDAY
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.site.frame import METRES_PER_DEGREE, Frame
from tomd.inference.site.graph import FORMAT, PRIOR_FILE, Site

ZOOM, EXIT_RADIUS = 8, 3


def write_plaza(trained, folder):
    town = Site.load(shutil.copytree(trained, folder))

    def moved(latlon):
        return town.projection.to_metres(np.array(latlon)) / METRES_PER_DEGREE

    centres = moved([(place.lat, place.lon) for place in town.places]).tolist()
    places = [replace(own, lat=at[0], lon=at[1], radius=EXIT_RADIUS * ZOOM) for own, at in zip(town.places, centres)]
    about = replace(town.about, format=FORMAT, name="plaza", places=places, frame=Frame(True, (30, 30), ZOOM))
    dataclasses.replace(town, about=about, latlon=moved(town.latlon), footprints=moved(town.footprints)).save(folder)
    prior, layout = PopulationPrior.load(folder / PRIOR_FILE)
    prior.save(folder / PRIOR_FILE, dataclasses.replace(layout, latlon=moved(layout.latlon)))
    return folder


def cross(agent, start, velocity, seconds, t=MONDAY, rate=10):
    """A tracker's reports of someone who moves straight on. `start` and `velocity` are x + iy."""
    points = ((n / rate, start + velocity * n / rate) for n in range(round(seconds * rate) + 1))
    return [{"agent": agent, "t": t + after, "x": point.real, "y": point.imag} for after, point in points]
