"""Check every method on generated stage functions against SciPy, and count what was covered.

python scripts/differential.py [COUNT [FIRST_SEED]]
"""

import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from generated_stages import check


def main(count: int = 5000, first: int = 0) -> int:
    """Print each failure with its seed, and then the totals."""
    covered: Counter[str] = Counter()
    failures = done = 0
    with suppress(KeyboardInterrupt):  # Ctrl-C still gives the totals so far
        for seed in range(first, first + count):
            try:
                covered.update(check(seed))
            except Exception as error:
                failures += 1
                print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
            done += 1
            if done % 250 == 0:
                print(f"{done} done", file=sys.stderr, flush=True)
    print(f"{failures} of {done} problems failed, in {time.process_time():.0f} s of processor time.")
    for name, times in sorted(covered.items()):
        print(f"{times:6} {name}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
