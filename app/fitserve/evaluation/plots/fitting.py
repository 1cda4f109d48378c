"""Plots of how the fit went."""

import numpy as np
from matplotlib.figure import Figure

from fitserve.evaluation.plots.material import Material, short
from fitserve.evaluation.plots.theme import guide, muted

_MOST_FITS = 5
_MOST_NAMED_TERMS = 10


def loss(figure: Figure, material: Material) -> None:
    curves = material.loss_curves
    axes = figure.add_subplot(
        title="Loss during the fit", xlabel="Epoch or tree", ylabel="Mean loss"
    )
    for name, curve in list(curves.items())[:_MOST_FITS]:
        for field, kind in (("loss", "training"), ("validation_loss", "held out")):
            values = np.array([getattr(point, field) for point in curve], dtype=float)
            if not np.isnan(values).all():
                axes.plot(
                    [point.epoch for point in curve], values, label=f"{short(name)} {kind}".strip()
                )
    axes.legend()


def path(figure: Figure, material: Material) -> None:
    name, points = next(iter(material.paths.items()))
    alphas, losses = (
        [point.alpha for point in points],
        np.array([p.cv_loss for p in points], dtype=float),
    )
    figure.set_size_inches(7, 6.4)
    top, bottom = figure.subplots(2, sharex=True)
    top.set(title=f"Regularisation path {short(name)}", xscale="log", ylabel="Held-out loss")
    top.plot(alphas, losses, marker=".")
    if last := points[-1].coefficients:
        for rank, term in enumerate(sorted(last, key=lambda term: -abs(last[term]))):
            style = (
                {"label": short(term)}
                if rank < _MOST_NAMED_TERMS
                else {"color": muted(), "alpha": 0.3, "zorder": 1}
            )
            bottom.plot(alphas, [(point.coefficients or {})[term] for point in points], **style)
        bottom.set_ylabel("Standardised coefficient")
        bottom.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
    else:
        bottom.step(alphas, [point.nonzero for point in points], where="mid")
        bottom.set_ylabel("Coefficients that are not 0")
    bottom.set_xlabel("alpha")
    bottom.xaxis.set_major_formatter("{x:g}")
    bottom.minorticks_off()
    for axes in (top, bottom):
        axes.axvline(alphas[np.nan_to_num(losses, nan=np.inf).argmin()], **guide())
