"""Damaged input gets an answer or a 4xx. `benchmarks/parsers.py` makes long runs."""

import pytest

from fitserve.settings import Settings
from tests.support.parsers import Parsers
from tests.support.stock import train_all

_COUNTS = {"arrow": 40, "text": 100, "workbook": 8}


@pytest.fixture(scope="module")
def parsers(server, tmp_path_factory):
    artifacts = [version.artifact for version in train_all(server, "fuzzed-")]
    return Parsers(artifacts, Settings(data_dir=tmp_path_factory.mktemp("parsers")))


# Starlette leaves the file of a form that is cut short to the collector.
@pytest.mark.filterwarnings("ignore:Unclosed file <tempfile.Spooled:ResourceWarning")
# Random bytes may be a signalling NaN, which is read as any other.
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast:RuntimeWarning")
@pytest.mark.parametrize("parser", Parsers.NAMES)
def test_damaged_input_is_answered_or_refused(parsers, parser):
    found = parsers.fuzz(parser, range(_COUNTS.get(parser, 300)))

    assert not found.faults, "\n\n".join(found.faults.values())
    assert found.outcomes.keys() == {"answered", "refused"}
