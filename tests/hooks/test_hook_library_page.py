import re

import pytest

from support import ROOT

PAGE = (ROOT / "docs" / "hook-library.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs_and_its_assertion_holds(example):
    assert "\nassert " in example
    exec(example, {})
