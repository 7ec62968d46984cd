import dataclasses
import math

import pydantic
import pytest

from support.files import make_pdf
from wakeloop._core.pdfs import pdf
from wakeloop.tools._results import as_result


@dataclasses.dataclass
class Stats:
    mean: float


class Model(pydantic.BaseModel):
    mean: float


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (math.nan, "NaN"),
        ({1: [None, -math.inf, "é"]}, '{"1":[null,-Infinity,"é"]}'),
        (Stats(math.nan), '{"mean":NaN}'),
        ([Model(mean=math.inf)], '[{"mean":Infinity}]'),
    ],
)
def test_nan_in_a_result_is_not_turned_into_null(value, text):
    assert as_result(value, 100) == text


def test_a_pdf_is_passed_on_with_its_file():
    caption, document = as_result(["Here:", pdf(make_pdf("Total: 5"))], 1000)
    assert (caption["text"], document["pdf"]["pages"]) == ("Here:", 1)


def test_data_that_looks_like_a_text_part_keeps_its_other_keys():
    assert as_result({"type": "text", "text": "a", "id": 1}, 100) == (
        '{"type":"text","text":"a","id":1}'
    )
