"""The options of each command, and the promise that a failure is one line."""

import argparse
import csv
import importlib
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

_PROGRAM = "manifold-convres"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{_PROGRAM}: error: {message}. See '{self.prog} --help'.\n")


def _names(text: str) -> list[str]:
    """Split a list of column names at its commas. A name with a comma goes in double quotes."""
    names = [name.strip() for name in next(csv.reader([text.replace("\n", " ")], skipinitialspace=True))]
    if not names or not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty column name")
    return names


def _bound(text: str) -> float | None:
    return None if text.lower() == "none" else float(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=_PROGRAM, description="Learn a function from samples on a manifold.")
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="fit the Earth's geoid, compare with SciPy, and save a picture")
    demo.add_argument("-o", "--output", type=Path, default=Path("demo.png"), help="default: demo.png")

    fit = commands.add_parser("fit", help="fit a model to a table, a grid or a mesh")
    fit.add_argument("data", type=Path, metavar="DATA", help="a table, NetCDF, or a mesh with data")
    fit.add_argument("--target", type=_names, required=True, metavar="COL,..", help="the values to learn")
    fit.add_argument(
        "-o", "--output", type=Path, required=True, metavar="MODEL", help="the model file to write"
    )
    where = fit.add_argument_group("where the samples are (a mesh file needs none of these)")
    kinds = where.add_mutually_exclusive_group()
    kinds.add_argument("--lonlat", type=_names, metavar="LON,LAT", help="on the sphere")
    kinds.add_argument("--angles", type=_names, metavar="A,B,..", help="on a circle or a torus")
    kinds.add_argument("--quaternions", type=_names, metavar="X,Y,Z,W", help="among rotations")
    where.add_argument(
        "--coords", type=_names, metavar="A,B,..", help="in space, or further columns such as height or date"
    )
    where.add_argument(
        "--mesh", type=Path, metavar="FILE", help="on this mesh: at --coords, or a row per vertex"
    )
    where.add_argument("--radians", action="store_true", help="--lonlat or --angles are not in degrees")
    fit.add_argument(
        "--vector-field", action="store_true", help="the targets are a tangent vector, such as wind"
    )
    fit.add_argument(
        "--weight", type=_names, metavar="COL,..", help="sample weights: one, or one for each target"
    )
    fit.add_argument(
        "--gradients",
        type=_names,
        metavar="COL,..",
        help="known gradients, as predict --gradient writes them",
    )
    fit.add_argument(
        "--bounds", type=_bound, nargs=2, metavar=("LOW", "HIGH"), help="of the targets; either may be 'none'"
    )
    fit.add_argument("--period", type=float, help="the targets wrap, as a bearing does at 360")
    fit.add_argument("--noise", type=float, metavar="STD", help="default: learned; 0 reproduces the samples")
    fit.add_argument("--solver", choices=["auto", "construct", "train"], default="auto", help="default: auto")
    fit.add_argument("-q", "--quiet", action="store_true", help="show no progress")

    predict = commands.add_parser("predict", help="add a model's values to a table, a mesh or a grid")
    predict.add_argument("model", type=Path, metavar="MODEL")
    predict.add_argument("points", type=Path, nargs="?", metavar="POINTS", help="a table, NetCDF or a mesh")
    predict.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help=".csv .tsv .npz .parquet .nc .ply .vtk .vtu .vtp",
    )
    predict.add_argument(
        "--columns", type=_names, metavar="A,B,..", help="if they are not named as in the fit"
    )
    predict.add_argument(
        "--grid", metavar="STEP,..", help="a regular grid for POINTS: 0.5, 100, or 1m of arc"
    )
    predict.add_argument(
        "--region", nargs="+", metavar="END", help="low and high for each coordinate: WEST EAST SOUTH NORTH"
    )
    predict.add_argument("--mask", action="store_true", help="leave out values far from the samples")
    predict.add_argument("--std", action="store_true", help="add the spread of a new observation")
    predict.add_argument("--interval", action="store_true", help="add the ends of its 95%% interval")
    predict.add_argument("--gradient", action="store_true", help="add the gradient along the manifold")

    predict.add_argument("--divergence", action="store_true", help="add that of a vector field")
    predict.add_argument("--curl", action="store_true", help="add that of a vector field")

    for command in fit, predict:
        command.add_argument("--plot", type=Path, metavar="FILE", help="draw the model: .png .pdf .svg .html")
        command.add_argument("--decimal", choices=["point", "comma"], help="settles cells such as 1,234")
    return parser


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return f"Out of memory. Try fewer points. {error}"
    return " ".join(str(error).split())


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line on `argv`, by default the program's own arguments, and return its exit status."""
    parser = _parser()
    options, rest = parser.parse_known_args(argv)
    # argparse gives up on an optional positional argument as soon as an option comes before it.
    if options.command == "predict" and options.points is None and rest and not rest[0].startswith("-"):
        options.points = Path(rest.pop(0))
    if rest:
        parser.error(f"unrecognised arguments: {' '.join(rest)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        importlib.import_module(f"{__package__}._{options.command}").run(options)
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print(f"{_PROGRAM}: error: {_one_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{_PROGRAM}: interrupted.", file=sys.stderr)
        return 130
    return 0
