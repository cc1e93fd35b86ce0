"""The real gain and the real coverage: many small samples from a population that is all at hand.

The population is the 6,194 Californian schools of the Academic Performance Index for 2000
(California Department of Education), as `apipop` in Thomas Lumley's R package survey (GPL-2 or
GPL-3). jaxqr does not ship it. Export it once, then run this script:

    Rscript -e 'data(api, package = "survey"); write.csv(apipop, "apipop.csv")'
    python experiments/population.py apipop.csv
"""

import argparse

import numpy as np
import pandas as pd

import jaxqr

# A school's score, by its percentages of pupils with subsidised meals and learning English.
FORMULA = "api00 ~ meals + ell"


def kinds_of_information(schools):
    everyone = {"nobs": len(schools), "includes_sample": True}
    by_band = schools.groupby("band")[["api00", "meals"]].mean()
    return {
        "none": None,
        "least squares on all schools": jaxqr.ExternalRegression.fit(
            FORMULA, schools, includes_sample=True
        ),
        "mean score and meals in three bands of meals": jaxqr.KnownMeans(
            by_band.to_dict(), by="band", **everyone
        ),
        "means of the regressors": jaxqr.KnownMeans(schools[["meals", "ell"]].mean(), **everyone),
    }


def replicate(schools, aux, samples, truth):
    """The slopes' errors, and whether their default intervals cover, for each sample."""
    errors, covered = [], []
    for rows in samples:
        fit = jaxqr.cqr(FORMULA, schools.iloc[rows], aux=aux)
        low, high = fit.conf_int().to_numpy().T
        errors.append(fit.params.to_numpy() - truth)
        covered.append((low <= truth) & (truth <= high))
    return np.array(errors), np.array(covered)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="apipop as a CSV file")
    parser.add_argument("--n", type=int, default=100)
    parser.add_argument("--samples", type=int, default=1000)
    options = parser.parse_args()

    schools = pd.read_csv(options.file, usecols=["api00", "meals", "ell"])
    schools["band"] = np.digitize(schools.meals, [33, 67])
    truth = jaxqr.cqr(FORMULA, schools, bandwidth=0).params
    rng = np.random.default_rng(0)
    samples = [rng.choice(len(schools), options.n, replace=False) for _ in range(options.samples)]

    print(f"Exact slopes of all {len(schools):,} schools: {truth.round(3).to_dict()}\n")
    print("| information | slope | root MSE | MSE over unaided | coverage |")
    print("| --- | --- | --- | --- | --- |")
    unaided, root_count = None, options.samples**0.5
    for name, aux in kinds_of_information(schools).items():
        errors, covered = replicate(schools, aux, samples, truth.to_numpy())
        squares = errors**2
        unaided = squares if unaided is None else unaided
        ratios = squares.mean(axis=0) / unaided.mean(axis=0)
        noise = (squares - ratios * unaided).std(axis=0) / unaided.mean(axis=0) / root_count
        for j, term in enumerate(truth.index):
            print(
                f"| {name} | {term} | {squares[:, j].mean() ** 0.5:.3f} "
                f"| {ratios[j]:.2f} ({noise[j]:.2f}) "
                f"| {covered[:, j].mean():.3f} ({covered[:, j].std() / root_count:.3f}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
