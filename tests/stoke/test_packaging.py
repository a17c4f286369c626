"""An editable install hides what a wheel would lack."""

import configparser
import os
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_setup_finds_every_module_and_data_file():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    for path, _, names in os.walk(ROOT / "stoke", followlinks=True):
        folder = Path(path)
        if folder.name == "__pycache__":
            continue
        home = folder if "__init__.py" in names else folder.parent
        patterns = setup["options.package_data"].get(".".join(home.relative_to(ROOT).parts), "")
        shipped = {file for each in ["*.py", *patterns.split()] for file in home.glob(each)}
        assert {folder / name for name in names if name[0] != "."} <= shipped
