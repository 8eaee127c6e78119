"""Guard what is already on disk."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from .._util import atomic_write


@contextmanager
def output(path: Path, inputs: Iterable[Path | None]) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` on success, unless that is one of the `inputs`."""
    for other in filter(None, inputs):
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise ValueError(
                f"{path} is given twice, and one use would destroy the other. Choose another name."
            )
    with atomic_write(path) as temporary:
        yield temporary


@contextmanager
def picture(path: Path | None, inputs: Iterable[Path | None]) -> Iterator[Callable[..., None]]:
    """Check `path` ahead of the work, and yield `plot.save` bound to it. Without one, nothing is drawn."""
    if path is None:
        yield lambda *_, **__: None
        return
    from .. import plot  # matplotlib takes half a second to import

    plot.check_path(path)
    with output(path, inputs) as temporary:
        yield partial(plot.save, temporary)
