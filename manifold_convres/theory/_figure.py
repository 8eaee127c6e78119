"""The study's one picture."""

from matplotlib.figure import Figure

from ._study import ORDERS, PERTURBATION, Convergence, Trained


def draw(rates: list[Convergence], wider: list[Trained], deeper: list[Trained]) -> Figure:
    """Draw the rates for each order `s`, and under them the paper's variant and the trained networks."""
    figure = Figure(figsize=(13, 8), layout="constrained")
    top, (late, by_width, by_depth) = figure.subplots(2, 3)
    for column, (axes, s) in enumerate(zip(top, ORDERS, strict=True)):
        for case, errors in rates:
            if case.variant == "blend" and case.smoothness == 3:
                axes.loglog(case.resolutions, errors[:, column], "o-", markersize=3, label=case.name)
        start = 3 * axes.get_ylim()[1]
        axes.loglog([8, 128], [start, start / 16 ** (3 - s)], "k--", label="promised slope")
        axes.set(
            title=f"Smoothness 3, s = {s:g}", xlabel="resolution N", ylabel=rf"error in $W^{{{s:g},\infty}}$"
        )
    top[0].legend(loc="lower left", fontsize="small", ncols=2)

    for i, (case, errors) in enumerate(rate for rate in rates if rate.case.variant == "paper"):
        late.loglog(case.resolutions, errors[:, 0], f"C{i}o-", markersize=3, label=f"{case.name}, s = 0")
        late.loglog(case.resolutions, errors[:, -1], f"C{i}o:", markersize=3, label=f"{case.name}, s = 1")
    late.set(title=r"The paper's variant, $f = \sum f \rho_i$", xlabel="resolution N", ylabel="error")
    late.legend(fontsize="small")

    labels = {
        "value_error": "value error (RMS)",
        "gradient_error": "gradient error (RMS)",
        "adversarial_risk": f"risk under perturbations of {PERTURBATION}",
        "bound": "its bound",
    }
    for axes, rows, size in ((by_width, wider, "n_channels"), (by_depth, deeper, "n_blocks")):
        sizes = [getattr(row, size) for row in rows]
        for field, label in labels.items():
            axes.loglog(sizes, [getattr(row, field) for row in rows], "o-", markersize=3, label=label)
        axes.set(title="Trained ConvResNets on the sphere", xlabel=size)
    by_depth.legend(loc="lower left", fontsize="small")
    for axes in figure.axes:
        axes.set_xscale("log", base=2)
    return figure
