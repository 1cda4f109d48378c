"""Plots of how the fit went."""

import numpy as np
from matplotlib.figure import Figure

from fitserve.evaluation.plots.material import Material, short
from fitserve.evaluation.plots.theme import faint, guide

_MOST_FITS = 5
_MOST_NAMED_TERMS = 8


def loss(figure: Figure, material: Material) -> str:
    curves = material.loss_curves
    axes = figure.add_subplot(xlabel="Trees" if material.has_trees else "Epoch", ylabel="Mean loss")
    for name, curve in list(curves.items())[:_MOST_FITS]:
        for field, kind in (("loss", "training"), ("validation_loss", "held out")):
            values = np.array([getattr(point, field) for point in curve], dtype=float)
            if not np.isnan(values).all():
                label = f"{short(name)}, {kind}" if name else kind.capitalize()
                axes.plot([point.epoch for point in curve], values, label=label)
    axes.locator_params(axis="x", integer=True)
    axes.legend(loc="upper right")
    if len(curves) > _MOST_FITS:
        return f"The first {_MOST_FITS} of {len(curves):,} classes"
    return "Lower is better"


def path(figure: Figure, material: Material) -> str:
    name, points = next(iter(material.paths.items()))
    alphas = [point.alpha for point in points]
    losses = np.array([point.cv_loss for point in points], dtype=float)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[2, 3])
    top.set(xscale="log", ylabel="Held-out loss")
    top.plot(alphas, losses, marker=".")
    if last := points[-1].coefficients:
        figure.set_figheight(5.4)
        for rank, term in enumerate(sorted(last, key=lambda term: -abs(last[term]))):
            style = {"label": short(term, 34), "lw": 1.4} if rank < _MOST_NAMED_TERMS else faint()
            bottom.plot(alphas, [(point.coefficients or {})[term] for point in points], **style)
        bottom.set_ylabel("Standardised coefficient")
        figure.legend(loc="outside lower center", ncols=2)
    else:
        bottom.step(alphas, [point.nonzero for point in points], where="mid")
        bottom.set_ylabel("Coefficients that are not 0")
    bottom.set_xlabel("alpha")
    bottom.xaxis.set_major_formatter("{x:g}")
    bottom.minorticks_off()
    best = alphas[np.nan_to_num(losses, nan=np.inf).argmin()]
    for axes in (top, bottom):
        axes.axvline(best, **guide())
    return f"The loss{f' for {short(name)}' if name else ''} is lowest at alpha = {best:.3g}"
