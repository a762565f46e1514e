"""quantd's GGUF files beside llama-quantize's and auto-round's, size by size."""

from default import command
from sizes import cells, report

if __name__ == "__main__":
    command.main("gguf", __doc__, cells.CELLS, report.show)
