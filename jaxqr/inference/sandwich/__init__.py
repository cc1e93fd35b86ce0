"""The default covariance, with degrees of freedom by coefficient. All of it can be traced.

To first order an estimate's error is Σ w_i H⁻¹ z_i ψ_i, with H = Σ w_i f_i z_i z_i'. A row's own
residual gives an unbiased but noisy guess at its density f_i and at its squared score ψ_i². Where
many rows inform a direction, that noise averages away. Where few do, it does not. So each row leans
on a model, as far as its leverage says that it stands alone.

The steps, in order: `design`, `spread`, `window`, `density`, `influence`, `clusters`,
`information`, `freedom`, `survey`, `squares` and `assembly`. Simulation chose their constants.
"""
