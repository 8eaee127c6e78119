"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block ends without an error.

    The temporary file has the same suffix, so writers that choose a format by it work unchanged. It lies in
    the same folder, from which a new file takes its permissions on Windows. A link is written through, and an
    existing file keeps its permissions.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    temporary = target.with_name(f".writing-{secrets.token_hex(8)}{Path(path).suffix}")
    try:
        # The new content of a private file is never open to others, not even while it is written.
        temporary.touch(target.stat().st_mode | 0o600 if target.exists() else 0o666, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    try:
        yield temporary
        # Without this, a power cut could leave the new name pointing at an empty file.
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
