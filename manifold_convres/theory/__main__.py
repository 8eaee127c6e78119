"""Run the convergence and robustness study: ``python -m manifold_convres.theory``."""

import argparse
from pathlib import Path


def main(arguments: list[str] | None = None) -> None:
    """Print the study's tables, and save its picture."""
    parser = argparse.ArgumentParser(prog="python -m manifold_convres.theory", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("theory.png"), help="the picture to write")
    parser.add_argument("--quick", action="store_true", help="few points and short training: a rough look")
    options = parser.parse_args(arguments)
    if not options.output.parent.is_dir() or options.output.suffix not in (".png", ".pdf", ".svg"):
        parser.error(f"{options.output} must end in .png, .pdf or .svg, and lie in a folder that exists")
    # Imported late, since geomstats sets up logging and this module is imported to collect doctests.
    from . import _figure, _study

    print(
        f"Decay of the error with the resolution N; the theorems promise alpha - s, for s = {_study.ORDERS}."
    )
    print(f"{'domain':16}{'variant':>8}{'alpha':>6}{'N':>11}{'measured':>18}{'errors at the last N':>28}")
    rates = []
    for case in _study.cases():
        rate = _study.converge(case._replace(n_points=100) if options.quick else case)
        rates.append(rate)
        # The paper's variant reaches its rate late, so show its slope range by range.
        starts = range(0, len(case.resolutions) - 3, 2) if case.variant == "paper" else ()
        for part in [slice(start, start + 4) for start in starts] or [slice(None)]:
            span = f"{case.resolutions[part][0]}-{case.resolutions[part][-1]}"
            slopes = "".join(f"{slope:6.2f}" for slope in rate.slopes(part))
            errors = "".join(f"{error:9.1e}" for error in rate.errors[part][-1])
            print(
                f"{case.name:16}{case.variant:>8}{case.smoothness:6}{span:>11}{slopes} {errors}", flush=True
            )

    print(f"\nConvResNets trained on the sphere, and attacked within a distance of {_study.PERTURBATION}.")
    print("  ".join(_study.Trained._fields))
    wider, deeper = (
        [(2, channels) for channels in (4, 8, 16, 32, 64)],
        [(blocks, 16) for blocks in (1, 2, 4, 8)],
    )
    trained = {}
    for size in dict.fromkeys(wider + deeper):
        row = trained[size] = _study.train(*size, *((20, 1) if options.quick else (1500, 3)))
        print("  ".join(f"{value:{len(name)}.3g}" for name, value in row._asdict().items()), flush=True)

    figure = _figure.draw(rates, [trained[size] for size in wider], [trained[size] for size in deeper])
    figure.savefig(options.output, dpi=90)
    print(f"\nWrote {options.output}")


if __name__ == "__main__":
    main()
