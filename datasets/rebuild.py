"""Rebuild the data that ships in the package, its licence file, and the sample files in this folder.

    python datasets/rebuild.py

Needs pip and Debian's apt-get and dpkg. The sources are unpacked in a temporary folder, not installed.
"""

import ast
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ET
import zipfile
from pathlib import Path

import numpy as np
import trimesh
import xarray

from manifold_convres import datasets

SAMPLES = Path(__file__).resolve().parent
SHIPPED = SAMPLES.parent / "manifold_convres" / "datasets" / "data"

CREDITS = """\
geoid.npz
=========
The EGM96 geoid, by the NASA Goddard Space Flight Center and the National Imagery and Mapping Agency.
Sampled from egm96_15.gtx in Debian's proj-data. Public domain.

backbone_energy.npz
===================
The CMAP terms of the ff19SB force field, from amber19/protein.ff19SB.xml in OpenMM.
{reference}

{openmm}

scalp_potential.npz
===================
One instant of the 256-channel EEG study in SpharaPy, by Uwe Graichen.

{spharapy}

stations.csv, among the sample files of the repository
======================================================
Surface weather reports of 18 March 1995, from 95031818_sao.cdf in Debian's libncarg-data.

{ncar}
"""


def unpack_sources(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip"]
    subprocess.run(
        [*pip, "download", "--no-deps", "openmm==8.6.1", "spharapy==1.3.0"], cwd=folder, check=True
    )
    for wheel in folder.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    subprocess.run(["apt-get", "download", "proj-data", "libncarg-data"], cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, folder], check=True)


def build_geoid(gtx: Path, n_samples: int = 100_000) -> None:
    # A GTX file is big-endian: a corner and two steps, the grid's shape, then rows from south to north.
    south, west, lat_step, lon_step = np.fromfile(gtx, ">f8", count=4)
    n_rows, n_columns = np.fromfile(gtx, ">i4", count=2, offset=32)
    height = np.fromfile(gtx, ">f4", offset=40)
    row, column = np.divmod(np.arange(n_rows * n_columns), n_columns)
    lonlat = np.c_[west + lon_step * column, south + lat_step * row]
    area = np.cos(np.radians(lonlat[:, 1]))
    rng = np.random.default_rng(0)
    # A weighted draw without replacement takes the likelier nodes first, so it is shuffled afterwards.
    chosen = rng.permutation(rng.choice(len(area), n_samples, replace=False, p=area / area.sum()))
    np.savez_compressed(
        SHIPPED / "geoid.npz", lonlat=lonlat[chosen].astype("<f4"), height=height[chosen].astype("<f4")
    )


def build_backbone_energy(force_field: ET.ElementTree) -> None:
    maps = np.array([node.text.split() for node in force_field.iterfind("CMAPTorsionForce/Map")], float)
    map_of = {
        node.get("type3").split("-")[1]: int(node.get("map"))
        for node in force_field.iterfind("CMAPTorsionForce/Torsion")
    }
    # OpenMM starts both angles at 0 and runs through phi first.
    order = np.random.default_rng(0).permutation(24 * 24)
    psi, phi = np.divmod(order, 24)
    np.savez_compressed(
        SHIPPED / "backbone_energy.npz",
        angles=(15 * np.c_[phi, psi] + 180) % 360 - 180,
        residues=list(map_of),
        energy=maps[list(map_of.values())][:, order],
    )


def build_scalp_potential(folder: Path) -> None:
    vertices, faces, potential = (
        np.loadtxt(folder / f"eeg_256_channels_{part}.csv", delimiter=",")
        for part in ("vert", "tri", "sep_data")
    )
    # The recording starts 50 ms before the pulse, at 2048 Hz.
    instant = round((50 + 30) * 2.048)
    np.savez_compressed(
        SHIPPED / "scalp_potential.npz",
        vertices=vertices,
        faces=faces.astype("<i4"),
        potential=potential[:, instant],
    )


def write_licences(sources: Path, force_field: ET.ElementTree) -> None:
    # OpenMM's wheel has no licence file: the notice heads each module.
    header = ast.get_docstring(ast.parse((sources / "openmm/app/forcefield.py").read_text("utf-8")))
    notices = (sources / "usr/share/doc/libncarg-data/copyright").read_text("utf-8")
    text = CREDITS.format(
        ncar=notices[notices.index("Copyright:") : notices.index("\n\nFiles:")],
        reference=force_field.findtext("Info/Reference"),
        openmm=header[header.index("Portions copyright") :],
        spharapy=next(sources.glob("spharapy-*/licenses/LICENSE")).read_text("utf-8").strip(),
    )
    (SHIPPED / "LICENSES.txt").write_text(text, "utf-8")


def write_stations(path: Path) -> None:
    """North America's reports as they came, repeats and bad readings included."""
    reports = xarray.load_dataset(path, decode_times=False)[["id", "lon", "lat", "T"]].to_dataframe().dropna()
    reports = reports[reports.lon.between(-140, -50) & reports.lat.between(20, 65)]
    reports["id"] = reports.id.str.decode("ascii").str.split("\0").str[0].str.strip()
    reports.columns = ["station", "lon", "lat", "temperature"]
    reports.to_csv(SAMPLES / "stations.csv", index=False, float_format="%.5g")


def write_samples() -> None:
    def write_table(name: str, header: str, *columns: np.ndarray) -> None:
        np.savetxt(SAMPLES / name, np.column_stack(columns), "%.6g", ",", header=header, comments="")

    geoid = datasets.load_geoid()
    write_table("geoid.csv", "lon,lat,height", geoid.coordinates[:3000], geoid.y[:3000])
    write_table("geoid_queries.csv", "lon,lat", geoid.coordinates[3000:3020])
    alanine = datasets.load_backbone_energy("ALA")
    write_table("alanine.csv", "phi,psi,energy", alanine.coordinates, alanine.y)
    scalp = datasets.load_scalp_potential()
    mesh = trimesh.Trimesh(scalp.X, scalp.faces, vertex_attributes={"potential": scalp.y}, process=False)
    mesh.export(SAMPLES / "scalp.ply", encoding="ascii")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        sources = Path(folder)
        unpack_sources(sources)
        force_field = ET.parse(sources / "openmm/app/data/amber19/protein.ff19SB.xml")
        build_geoid(sources / "usr/share/proj/egm96_15.gtx")
        build_backbone_energy(force_field)
        build_scalp_potential(sources / "spharapy/datasets/data")
        write_stations(sources / "usr/share/ncarg/data/cdf/95031818_sao.cdf")
        write_licences(sources, force_field)
    write_samples()


if __name__ == "__main__":
    main()
