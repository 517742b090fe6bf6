"""Always the first part."""

import json
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
SETTINGS = json.loads((FOLDER / "preprocessing.json").read_text(encoding="utf-8"))
