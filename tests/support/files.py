"""Small PDFs and images, made to order."""

import io

import pypdf
from PIL import Image
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def _named(**fields):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in fields.items()})


def make_pdf(*pages, password=None):
    """A PDF with a line of text on each page."""
    writer = pypdf.PdfWriter()
    font = _named(
        Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica")
    )
    for text in pages:
        page, drawing = writer.add_blank_page(595, 842), DecodedStreamObject()
        drawing.set_data(f"BT /F1 12 Tf 72 720 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = _named(Font=_named(F1=font))
        page.replace_contents(drawing)
    if password is not None:
        writer.encrypt(password, owner_password="owner")
    writer.write(file := io.BytesIO())
    return file.getvalue()


def make_image(width, height, format="PNG", mode="RGB", **options):
    Image.new(mode, (width, height)).save(file := io.BytesIO(), format, **options)
    return file.getvalue()
