"""Real data that ships with the package. `data/LICENSES.txt` has the credits and the licences."""

from importlib.resources import files
from typing import Any

import numpy as np

from ..manifolds import Angles, LonLat
from ._dataset import Dataset


def load_geoid() -> Dataset:
    """Load the height of the EGM96 geoid above the WGS 84 ellipsoid at 100,000 places.

    The places are distinct nodes of the model's quarter-degree grid, drawn in proportion to area. They come
    in random order, so any slice of rows is a sample of the whole globe. EGM96 is by NASA GSFC and NIMA.

    Returns
    -------
    Dataset
        `X` holds (n, 3) unit vectors, `coordinates` (lon, lat) in degrees, and `y` metres.

    Examples
    --------
    >>> load_geoid()
    <Dataset on a 2-manifold; X: (100000, 3), y: (100000,), coordinates: (100000, 2)>
    """
    arrays = _read("geoid")
    lonlat = arrays["lonlat"].astype(float)
    return Dataset(LonLat().embed(lonlat), arrays["height"].astype(float), 2, coordinates=lonlat)


def load_backbone_energy(residue: str = "ALA") -> Dataset:
    """Load an amino acid's backbone energy map, a function of the torsion angles phi and psi.

    This is the CMAP term of the ff19SB force field (Tian et al. 2020): what is added to the other terms to
    match quantum-mechanical energies. It is given every 15 degrees, on a 24 by 24 grid.

    Parameters
    ----------
    residue : str
        Amber's three-letter code, such as "ALA", "GLY" or "PRO". Similar residues share a map.

    Returns
    -------
    Dataset
        `X` holds (cos phi, cos psi, sin phi, sin psi), `coordinates` (phi, psi) in degrees, and `y` kJ/mol.
        The 576 rows come in random order.
    """
    arrays = _read("backbone_energy")
    energies = dict(zip(arrays["residues"].tolist(), arrays["energy"], strict=True))
    if residue not in energies:
        raise ValueError(f"There is no map for residue={residue!r}. Choose one of {', '.join(energies)}.")
    angles = arrays["angles"].astype(float)
    return Dataset(Angles().embed(angles), energies[residue], 2, coordinates=angles)


def load_scalp_potential() -> Dataset:
    """Load a measured field on a mesh: the potential at the 256 electrodes of an EEG cap.

    It is the averaged response 30 ms after a pulse to the median nerve of the right arm, from the data of
    SpharaPy (Uwe Graichen). The mesh has one boundary, the rim of the cap.

    Returns
    -------
    Dataset
        `X` holds the (256, 3) vertices in millimetres, `faces` the triangles, and `y` microvolts.
    """
    arrays = _read("scalp_potential")
    return Dataset(arrays["vertices"], arrays["potential"], 2, faces=arrays["faces"].astype(np.intp))


def _read(name: str) -> dict[str, Any]:
    with (files(__package__) / "data" / f"{name}.npz").open("rb") as file:
        return dict(np.load(file))
