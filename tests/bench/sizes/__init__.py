"""The parts of `./dev table gguf`."""
