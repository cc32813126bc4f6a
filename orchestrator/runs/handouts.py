"""Files that an agent can read and not change. They lie outside the worktree, so in no commit."""

from pathlib import Path

from orchestrator.jobs.home import JobFiles

ATTACHMENTS_VARIABLE = "SIDEBRANCH_ATTACHMENTS"
_IMAGE_BYTES = 5 << 20  # providers refuse a larger one
_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


def handouts_folder(files: JobFiles) -> Path:
    return files.root / "handouts"


def attachments_folder(files: JobFiles) -> Path:
    return handouts_folder(files) / "attachments"


def attachments_of(files: JobFiles) -> list[Path]:
    return sorted(attachments_folder(files).glob("*"))


def images_of(files: JobFiles) -> dict[Path, str]:
    """Return the attached images, each with the media type that its content shows."""
    return {path: kind for path in attachments_of(files) if (kind := _image_type(path))}


def _image_type(path: Path) -> str | None:
    if path.stat().st_size > _IMAGE_BYTES:
        return None
    with path.open("rb") as file:
        start = file.read(12)
    if start.startswith(b"RIFF") and start.endswith(b"WEBP"):
        return "image/webp"
    return next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), None)
