import pytest

from t2r.data import read_episodes
from t2r.data.sources.convert import import_episodes
from t2r.errors import DataError


@pytest.fixture
def convert(tmp_path):
    """Imports a source into `tmp_path/out/store`, and returns the report and the train split."""

    def run(source, **options):
        report = import_episodes(source, tmp_path / "out" / "store", **options)
        return report, list(read_episodes(report.path))

    return run


@pytest.fixture
def refused(convert, tmp_path):
    """Returns the message with which a source is refused, once sure that nothing is left."""

    def run(source, **options):
        with pytest.raises(DataError) as error:
            convert(source, **options)
        assert not list(tmp_path.glob("out/*"))
        return error.value.message

    return run
