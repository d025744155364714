"""Turns an OpenStreetMap extract, a graph, a GIS layer, a floor plan, a ROS map or a file of tracks into a site."""
