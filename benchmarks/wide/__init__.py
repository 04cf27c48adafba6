"""Each feature through each interface, at a usual size and at 13 times that."""
