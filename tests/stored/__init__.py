"""Files that earlier code stored, and that must keep opening. Never write one again.

Each release has a folder under the name of its commit, which `samples.py` wrote. `formats/` has a sample of each
format, for the tests of the code that reads it. Exported folders come without the files that they bundle.
"""

from pathlib import Path

STORED = Path(__file__).parent
FORMATS = STORED / "formats"
