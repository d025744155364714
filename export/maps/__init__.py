"""Turns an OpenStreetMap extract, an OSMnx graph or a floor plan into a site."""
