"""The parts of `./dev table frontier`."""
