"""Extracts a generated day into a scratch folder, so that Java sees which classes a job loads."""

import sys
from pathlib import Path

from relcascade.demo.rehearsal import rehearse

if __name__ == "__main__":
    rehearse(Path(sys.argv[1]))
