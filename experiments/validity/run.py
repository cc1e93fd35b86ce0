"""Do intervals cover, and do tests keep their size? The manual's tables of them.

    python experiments/validity/run.py                       # every table
    python experiments/validity/run.py joint --se boot       # one, with the bootstrap

Every fit goes through `jaxqr.rq` or `jaxqr.cqr`. The tables `populations`, `gain`, `published` and
`surveys` need data that `Rscript experiments/validity/populations.R results/populations` exports.
"""

import argparse
from pathlib import Path

import aided
import level_weights
import panels
import populations
import process
import published
import surveys
import untidy
from running import Runner

TABLES = {
    table.__name__: table
    for table in (
        *(untidy.named, untidy.random, untidy.joint, populations.populations, populations.gain),
        *(aided.variance, aided.coverage, aided.sampling, aided.harm, aided.bias, aided.test),
        *(published.published, surveys.surveys, surveys.against_r),
        process.process,
        *(panels.panels, panels.short_panels, level_weights.level_weights),
    )
}


def main():
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}")
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--se", choices=["sandwich", "boot"], help="for joint and coverage")
    parser.add_argument(
        "--n", type=int, nargs="+", default=[100, 1000], help="for coverage and harm"
    )
    parser.add_argument("--first", type=int, default=untidy.FIRST_UNSEEN, help="random design")
    parser.add_argument(
        "--populations",
        nargs="+",
        choices=published.POPULATIONS,
        default=published.POPULATIONS,
        help="for published",
    )
    parser.add_argument("--folder", type=Path, default=Path("results/populations"))
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no table named {unknown.pop()}; choose among {', '.join(TABLES)}")
    run = Runner(options.replicates, options.seed)
    for name in options.tables or TABLES:
        TABLES[name](run, options)


if __name__ == "__main__":
    main()
