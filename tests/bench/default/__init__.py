"""The parts of `./dev table default`."""
