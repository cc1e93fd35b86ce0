"""Whether the sample's rows are among those behind an outside estimate, judged by their values."""

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError

# An overlap under the first share counts as none, and one over the second as the whole sample.
_HARDLY_ANY, _NEARLY_ALL = 0.1, 0.9
_NOISE_DEVIATIONS = 4  # within which matches are put down to chance
# A match of all rows proves nothing unless chance would bring it about less often than this.
_BY_CHANCE = 1e-3
# Within so small a share of the outside rows, an overlap changes no standard error by 1%.
_NEGLIGIBLE = 0.01


def fingerprints(y: np.ndarray, X: np.ndarray) -> np.ndarray:
    """One number a row. It is of single precision, so that a slightly rounded copy matches."""
    with np.errstate(over="ignore"):
        rounded = np.column_stack([y, X]).astype(np.float32) + np.float32(0)
    return pd.util.hash_pandas_object(pd.DataFrame(rounded), index=False).to_numpy()


def includes(outside: np.ndarray, sample: np.ndarray) -> bool:
    """From the fingerprints of both. Where they leave it open, the user has to say."""
    values, counts = np.unique(outside, return_counts=True)
    matched = np.isin(sample, values).mean()
    # Good and Turing's chance that a row from elsewhere repeats one of these.
    chance = 1 - np.sum(counts == 1) / len(outside)
    noise = np.sqrt(chance * (1 - chance) * (1 / len(sample) + 2 / len(outside)))
    overlap = (matched - chance) / (1 - chance) if chance < 1 else 0
    proved = chance ** len(sample) < _BY_CHANCE
    if proved and overlap > _NEARLY_ALL and len(sample) <= len(outside):
        return True
    apart = matched < 1 and (overlap < _HARDLY_ANY or matched < chance + _NOISE_DEVIATIONS * noise)
    if apart or len(sample) < _NEGLIGIBLE * len(outside):
        return False
    raise JaxqrError(
        f"{matched:.0%} of the sample's rows also occur in the data of ExternalRegression.fit, "
        f"which leaves open whether those include the sample; pass includes_sample=True or False, "
        f"or fit it on the rows that are not in the sample"
    )
