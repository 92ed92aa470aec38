import argparse

import pytest

from t2r.cli.options import positive, table


def test_a_table_leaves_text_that_looks_like_a_number_as_it_is():
    rows = [("007", "1e3", None), (" a", 10, "")]
    assert table(rows) == "007  1e3  None\n a   10"
    assert table([]) == ""


@pytest.mark.parametrize("text", ["0", "-1", "1.5", "many", "\u00b2"])
def test_a_count_is_a_whole_number_above_zero(text):
    assert positive(" 12") == 12
    with pytest.raises(argparse.ArgumentTypeError, match="expected a whole number above 0"):
        positive(text)
