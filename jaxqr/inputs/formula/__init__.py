"""From a formula and a frame to matrices, and the same columns again for new rows.

The language is Formulaic's, and so are the splines, polynomials and contrasts. Formulaic itself
is imported only for those, since loading it takes longer than ten small fits.

    syntax, expressions   text to terms and factors, evaluating nothing
    names, transforms     what each name in a factor stands for
    factors, other_rows   a factor's values, and whether they depend on other rows
    operators             arithmetic that cannot overflow; comparisons with missing values
    panels                lags and running sums within a unit and along its time
    splines               R's natural cubic splines
    coding, empty_cells   from factors to the columns of X
    meanings              what a column stands for, however it was spelt
    absorbing             a factor that gets effects in place of columns
    plan, design          the steps of a fit, and what it keeps for new rows
"""
