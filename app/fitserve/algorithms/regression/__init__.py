"""The linear families, which share one design matrix and one solver.

Each minimises, over the coefficients b of standardised numbers and of 0/1 indicators,

    sum(w * deviance) / (2 * sum(w))
        + alpha * (l1_ratio * sum(|b|) + (1 - l1_ratio) / 2 * sum(b^2))

with the intercept unpenalised.
"""
