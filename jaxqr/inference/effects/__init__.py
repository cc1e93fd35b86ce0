"""The slopes' covariance beside the effects of a large factor, for groups of any length.

With each effect at its optimum, the loss is a function of the slopes alone, and a sum over
independent groups. So the slopes are an M-estimate with the sandwich H⁻¹ (Σ s s') H⁻¹, however
badly the effects themselves are known. A group's score s comes from the fit's own scores.
"""
