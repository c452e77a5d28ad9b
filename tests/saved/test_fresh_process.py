"""Loading must not lean on what training has imported."""

import re
import subprocess
import sys
from pathlib import Path

import softsensor

OWN_FILES = ("experiments", "deploy/live/handover.py")  # these load their classes themselves
PROGRAM = """
import sys
import softsensor.api.sensor
from softsensor.storage.stored import stored_class
for id in sys.argv[1:]:
    stored_class(id)
"""


def test_a_program_that_only_loads_knows_every_class_of_a_sensor():
    root = Path(softsensor.__file__).parent
    ids = [
        id
        for file in root.rglob("*.py")
        if not file.relative_to(root).as_posix().startswith(OWN_FILES)
        for id in re.findall(r'(?m)^class \w+\([^:]*\bid="(\w+)"', file.read_text("utf-8"))
    ]
    assert {"continuous_sensor", "trajectory_model", "informed_sensor"} <= set(ids)
    subprocess.run([sys.executable, "-c", PROGRAM, *ids], check=True, cwd=root.parent)
