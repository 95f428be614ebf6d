"""Write a constraints file from pip's installation report on standard input: make constraints"""

import json
import sys
from pathlib import Path

HEADER = "# The exact versions that `make` installs. Refresh them with `make constraints`."


def main(path: str) -> None:
    packages = [entry["metadata"] for entry in json.load(sys.stdin)["install"] if not entry["is_direct"]]
    pins = sorted(f"{package['name'].lower()}=={package['version']}" for package in packages)
    Path(path).write_text("\n".join([HEADER, *pins]) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
