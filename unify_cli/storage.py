"""Files that appear whole or not at all, and arrays stored without pickle."""

import io
import json
import os
import uuid
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from unify_cli.arrays import Arrays
from unify_cli.errors import InputError

LARGEST_ARCHIVE = 2 * 2**30
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, MemoryError, RuntimeError)


def write(path: Path, content: str | bytes) -> None:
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


def write_arrays(path: Path, header: dict[str, Any], arrays: Arrays) -> None:
    buffer = io.BytesIO()
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(buffer, allow_pickle=False, header=text, **arrays)
    write(path, buffer.getvalue())


def read_arrays(path: Path) -> tuple[dict[str, Any], Arrays]:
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
