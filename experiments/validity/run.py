"""Do intervals cover, and do tests keep their size? The tables of docs/validation.md.

    python experiments/validity/run.py                      # every table
    python experiments/validity/run.py real --against OLD   # one, beside another checkout

Every fit goes through `jaxqr.rq` or `jaxqr.cqr`. populations.py says how to get the real data.
"""

import argparse
from pathlib import Path

import aided
import comparison
import joint
import level_weights
import named
import panels
import published
import serial
import short_panels
import surveys
import ties
from running import Runner

from jaxqr.machine import cores

TABLES = {
    table.__name__: table
    for table in (
        *(comparison.random, comparison.real, named.named, joint.joint, joint.process),
        *(ties.ties, serial.serial, surveys.surveys, surveys.against_r),
        *(short_panels.short_panels, panels.panels, panels.features, panels.derivatives),
        *(aided.variance, aided.aided, published.gain, published.published),
        level_weights.level_weights,
    )
}


def checkout(text):
    if not (Path(text) / "jaxqr/__init__.py").exists():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of jaxqr")
    return Path(text).resolve()


def main():
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}")
    parser.add_argument("--replicates", type=int, default=1000, help="each table takes a share")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=cores())
    parser.add_argument("--against", type=checkout, help="for random and real")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no table named {unknown.pop()}; choose among {', '.join(TABLES)}")
    run = Runner(options.replicates, options.seed, options.workers)
    for name in options.tables or TABLES:
        TABLES[name](run, options)


if __name__ == "__main__":
    main()
