"""Turns an OpenStreetMap extract, an OSMnx graph, a floor plan, a ROS map or a file of tracks into a site."""
