"""Finding, fetching and safely writing files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pointurrl.errors import InputError, first_line


def find_files(folder: Path, pattern: str) -> list[Path]:
    """List the files that match a glob pattern, sorted, without the hidden files and `__MACOSX` twins of archives."""
    depth = len(folder.parts)
    return sorted(
        path
        for path in folder.glob(pattern)
        if not any(part.startswith((".", "__MACOSX")) for part in path.parts[depth:]) and path.is_file()
    )


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())  # Or a power cut could leave the new name on a file without its content.
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def cache_root() -> Path:
    """Give the folder for converted datasets and downloads: `POINTURRL_CACHE`, or the user's cache folder."""
    if chosen := os.environ.get("POINTURRL_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("pointurrl")


def download(url: str, checksum: str, remedy: str) -> Path:
    """Fetch a file once and check it against `checksum` ("md5:..." or "sha256:..."). A zip archive is unpacked.

    Returns:
        The file, or the archive's folder.
    """
    import pooch
    from filelock import FileLock

    name = url.rsplit("/", 1)[-1]
    folder = cache_root() / "downloads" / checksum.partition(":")[2][:12]
    is_archive = name.endswith(".zip")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            unpack = pooch.Unzip(extract_dir="unpacked") if is_archive else None
            pooch.retrieve(url, checksum, name, folder, processor=unpack, progressbar=True)
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else first_line(error)
        raise InputError(f"Could not download {url}: {cause}. {remedy}") from error
    return folder / ("unpacked" if is_archive else name)
