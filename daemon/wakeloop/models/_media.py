"""Images and PDFs as a provider will take them. The transcript keeps the originals."""

import base64
import hashlib
import io
import threading

from .._core.messages import Part, image

MAX_SIDE = 2000  # Claude's limit in a request with over 20 images
MAX_BYTES = 3_750_000  # 5 MB as base64
REFUSED_IMAGE = "[An image was left out here, because the model's provider refused it.]"

_decoding = threading.Semaphore(2)  # a decoded image may take hundreds of megabytes


def source_of(part: Part) -> str | None:
    """The base64 data or the URL of an image or a PDF."""
    file = part.get("pdf", part)
    source: str | None = file.get("data") or file.get("url")
    return source


def url_of(part: Part) -> str:
    if "pdf" in part:
        return f"data:application/pdf;base64,{part['pdf']['data']}"
    return part.get("url") or f"data:{part['media_type']};base64,{part['data']}"


def fingerprint(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def text_instead(part: Part) -> Part:
    return {"type": "text", "text": part.get("text", REFUSED_IMAGE)}


def scaled(part: Part) -> Part:
    """The image within the limits. One that cannot be decoded is left for the provider to judge."""
    if "data" not in part:
        return part
    try:
        with _decoding:
            smaller = _smaller(base64.b64decode(part["data"]))
    except Exception:  # Pillow raises many kinds for a damaged file
        return part
    return image(smaller) if smaller else part


def _smaller(data: bytes) -> bytes | None:
    from PIL import Image, ImageOps

    with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as original:
        if max(original.size) <= MAX_SIDE and len(data) <= MAX_BYTES:
            return None
        is_photo = original.format in ("JPEG", "MPO")
        original.draft(None, (MAX_SIDE, MAX_SIDE))
        picture = ImageOps.exif_transpose(original)
    if picture.mode == "I;16":  # converting it would clip nearly every grey to white
        picture = picture.point(lambda grey: grey / 256)
    picture = picture.convert("RGBA")
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    on_white = Image.new("RGB", picture.size, "white")
    on_white.paste(picture, mask=picture)
    if not is_photo:  # PNG keeps a screenshot's text sharp
        on_white.save(file := io.BytesIO(), "PNG")
        if file.tell() <= MAX_BYTES:
            return file.getvalue()
    on_white.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
