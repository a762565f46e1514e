"""The far end of `contenders.call`: a file's arguments are replaced by the result."""

import importlib
import pickle
import sys
from pathlib import Path

module, exchange = importlib.import_module(f"{__package__}.{sys.argv[1]}"), Path(sys.argv[2])
exchange.write_bytes(pickle.dumps(module.measure(**pickle.loads(exchange.read_bytes()))))
