"""The bridge between tomd and ROS 2, and the ROS messages that tomd reads and writes.

The bridge speaks DDS itself, so it needs no ROS install. It needs the extra `ros`.
"""
