"""A backup from each release, which every later one has to open. Add to them, and never change one."""

from pathlib import Path

BACKUPS = sorted(Path(__file__).parent.glob("*.zip"), key=lambda path: [*map(int, path.stem.split("."))])
