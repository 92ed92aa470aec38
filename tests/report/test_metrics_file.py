import csv
import math

import pytest

from t2r.manifest.metrics import MetricsWriter, read_columns, read_metrics


@pytest.mark.parametrize("name", ["a\r=1+1", "\n=1+1", "  =1+1", "a\n@b", 'a",=1'])
def test_no_part_of_a_name_becomes_a_formula_or_a_row(tmp_path, name):
    MetricsWriter(str(tmp_path)).write(1, {name: -2.0})
    with open(tmp_path / "metrics.csv", newline="", encoding="utf-8") as file:
        header, row = csv.reader(file)
    assert (len(header), row[2]) == (3, "-2.0")
    assert not header[2].lstrip().startswith(("=", "+", "-", "@"))
    assert read_metrics(str(tmp_path))[0][name] == -2


def test_columns_skip_empty_cells_words_and_a_half_written_line_but_not_nan(tmp_path):
    long = "".join(f"{step},1\n" for step in range(3, 1000))
    (tmp_path / "metrics.csv").write_text(f"step,a,'-b,none\n0,,nan,\n1,x,4\n2\n{long}1000,7,7")
    columns = read_columns(str(tmp_path))
    assert list(columns) == ["step", "a", "-b"]
    assert [list(each) for each in columns["step"]] == [list(range(1000))] * 2
    assert list(columns["a"][0]) == list(range(3, 1000))
    rows, values = columns["-b"]
    assert (list(rows), math.isnan(values[0]), values[1]) == ([0, 1], True, 4)
