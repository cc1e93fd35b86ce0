"""The penalties, each as weights on a lasso.

With t_j = s_j |β_j|, for s_j the column's deviation, the lasso adds λ Σ t_j, and the adaptive lasso
λ Σ t_j / t̃_j² for a first fit's t̃ (Zou and Yuan 2008). SCAD and MCP start from the lasso and
solve it again with their own slope at t_j as its weight (Zou and Li 2008). λ has no units under the
check loss, so those two measure t_j in the residuals' scale, and the units of y change nothing.
"""

from typing import NamedTuple

import numpy as np

_SCAD_END, _MCP_END = 3.7, 3.0  # in strengths, the size from which a slope goes free


class Penalty(NamedTuple):
    kind: str
    free: np.ndarray  # (p,) True for a column without a penalty
    standardize: bool = True  # False takes s_j = 1

    @property
    def concave(self) -> bool:
        return self.kind in ("scad", "mcp")

    def shares(self, sizes: np.ndarray) -> np.ndarray:
        """The share of the lasso's weight that a concave penalty keeps at t / (scale × λ)."""
        if self.kind == "scad":
            return np.clip((_SCAD_END - sizes) / (_SCAD_END - 1), 0, 1)
        return np.maximum(1 - sizes / _MCP_END, 0)
