"""Files that appear whole or not at all, and arrays stored without pickle."""

import errno
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from unify_cli.arrays import Arrays
from unify_cli.errors import InputError

LARGEST_ARCHIVE = 2 * 2**30
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, MemoryError, RuntimeError)


def write(path: Path, content: str | bytes) -> None:
    """Write a file beside its place, and then move it there in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):  # gone if all went well
            partial.unlink()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that other processes wait for.

    Some network file systems have no locks. The work then goes ahead without one: files appear whole in any case,
    so the worst is that two processes do the same work.
    """
    from filelock import FileLock  # slow to import, and deciding needs no lock

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, fallback_to_soft=False))  # a soft lock would outlive a killed run
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
        yield


def write_arrays(path: Path, header: dict[str, Any], arrays: Arrays) -> None:
    """Write arrays and a JSON header as one .npz file."""
    buffer = io.BytesIO()
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(buffer, allow_pickle=False, header=text, **arrays)
    write(path, buffer.getvalue())


def read_arrays(path: Path) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays that `write_arrays` wrote."""
    try:
        with zipfile.ZipFile(path) as listing:
            if sum(entry.file_size for entry in listing.infolist()) > LARGEST_ARCHIVE:
                raise ValueError("it unpacks to more than 2 GB")
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        return dict(json.loads(arrays.pop("header").tobytes())), arrays
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except (*DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or was not written by unify ({error}).") from None
