"""Set up an environment in .venv, then run the `example` or the `test`s. It needs only Python."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
EXAMPLE = "forecast examples/us_employment.csv --horizon 24 --out forecast.csv --plot forecast.png"
JOBS = {
    "example": (".", ["jts", *EXAMPLE.split()]),
    "test": (".[test]", ["pytest", "-n", "2", "--dist", "loadfile"]),
}


def main(job: str = "", *more: str) -> int:
    if job not in JOBS:
        sys.exit("Usage: python run.py example | test")
    package, command = JOBS[job]
    home = Path(os.environ.get("JTS_VENV", ROOT / ".venv"))
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(home, with_pip=True)
    print(f"Installing into {home}", file=sys.stderr)
    install = [python, "-m", "pip", "install", "--quiet", "--editable", package]
    return subprocess.call(install, cwd=ROOT) or subprocess.call(
        [python, "-m", *command, *more], cwd=ROOT
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
