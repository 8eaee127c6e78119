"""The study's one picture."""

from matplotlib.figure import Figure

from ..plot import convergence
from ._study import ORDERS, PERTURBATION, Convergence, Trained


def draw(rates: list[Convergence], wider: list[Trained], deeper: list[Trained]) -> Figure:
    """Draw the rates for each order `s`, and under them the paper's variant and the trained networks."""
    figure = Figure(figsize=(15, 9.5), layout="constrained")
    top, (late, by_width, by_depth) = figure.subplots(2, 3)
    blends = [rate for rate in rates if rate.case.variant == "blend" and rate.case.smoothness == 3]
    for column, (axes, s) in enumerate(zip(top, ORDERS, strict=True)):
        for i, (case, errors) in enumerate(blends):
            promised = None if i else 3 - s
            convergence(case.resolutions, errors[:, column], label=case.name, rate=promised, ax=axes)
        axes.set(
            title=f"Smoothness 3, s = {s:g}", xlabel="resolution N", ylabel=rf"error in $W^{{{s:g},\infty}}$"
        )

    for i, (case, errors) in enumerate(rate for rate in rates if rate.case.variant == "paper"):
        for s, curve, line in (0, errors[:, 0], "-"), (1, errors[:, -1], ":"):
            convergence(case.resolutions, curve, label=f"{case.name}, s = {s}", ax=late, c=f"C{i}", ls=line)
    late.set(title=r"The paper's variant, $f = \sum f \rho_i$", xlabel="resolution N", ylabel="error")

    labels = {
        "value_error": "value error (RMS)",
        "gradient_error": "gradient error (RMS)",
        "adversarial_risk": f"risk within {PERTURBATION}",
        "bound": "its bound",
    }
    for axes, rows, size in ((by_width, wider, "n_channels"), (by_depth, deeper, "n_blocks")):
        sizes = [getattr(row, size) for row in rows]
        for field, label in labels.items():
            convergence(sizes, [getattr(row, field) for row in rows], label=label, ax=axes)
        axes.set(title="Trained ConvResNets on the sphere", xlabel=size)
    for axes in figure.axes:
        axes.set_xscale("log", base=2)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), fontsize="small", ncols=2)
    return figure
