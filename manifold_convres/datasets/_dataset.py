"""The record that every generator and loader returns."""

from dataclasses import dataclass

from .._util import FloatArray, IntArray


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Samples of a function on a manifold.

    Attributes
    ----------
    X : ndarray of shape (n, D)
        The points, embedded in Euclidean space. On a mesh, its vertices.
    y : ndarray of shape (n,)
        The observed values.
    intrinsic_dim : int
        Dimension `d` of the manifold.
    truth : ndarray of shape (n,) or None
        The values without noise. None for real data.
    gradient : ndarray of shape (n, D) or None
        The tangent gradient of `truth`. None for real data.
    coordinates : ndarray of shape (n, m) or None
        The same points in the manifold's customary coordinates, such as (lon, lat), if it has any.
    faces : ndarray of shape (F, 3) or None
        On a mesh, the rows of `X` at the corners of each triangle.
    """

    X: FloatArray
    y: FloatArray
    intrinsic_dim: int
    truth: FloatArray | None = None
    gradient: FloatArray | None = None
    coordinates: FloatArray | None = None
    faces: IntArray | None = None

    def __repr__(self) -> str:
        arrays = [f"{name}: {value.shape}" for name, value in vars(self).items() if hasattr(value, "shape")]
        return f"<Dataset on a {self.intrinsic_dim}-manifold; {', '.join(arrays)}>"
