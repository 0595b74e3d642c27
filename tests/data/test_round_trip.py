"""Any graph, saved by a CSV writer in any style, reads back as it was."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastgssl.data import DataError, read_dataset
from tests.data import views

QUICK = settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
IDS = st.text("019aeNAZë中.,;|'\" -", min_size=1, max_size=5).map(str.strip).filter(bool)
STYLES = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t"),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
)
PREAMBLES = st.sampled_from(["", "\ufeff", "# a, b; c\n", "My data\n\n"])


def saved(preamble, style, rows):
    text = io.StringIO(newline="")
    csv.writer(text, **style).writerows(rows)
    return preamble + text.getvalue()


@pytest.mark.slow
@QUICK
@given(ids=st.lists(IDS, min_size=2, max_size=6, unique=True), style=STYLES, preamble=PREAMBLES)
def test_edges_features_and_labels_survive(write, ids, style, preamble):
    ring = [(name, ids[n - 1], 2.5) for n, name in enumerate(ids)]
    features = {name: [n / 4, -n] for n, name in enumerate(ids)}
    labels = {name: "xy"[n % 2] for n, name in enumerate(ids)}
    tables = {
        "edges": [("source", "target", "weight"), *ring],
        "features": [("id", "f", "g"), *((name, *features[name]) for name in ids[::-1])],
        "labels": [("id", "label"), *sorted(labels.items())],
    }
    files = {role: write(f"{role}.csv", saved(preamble, style, t)) for role, t in tables.items()}
    dataset = read_dataset(files.pop("edges"), **files)
    assert views.edges(dataset) == views.both_ways(*ring)
    assert views.features(dataset) == features
    assert views.labels(dataset) == labels


@pytest.mark.slow
@settings(QUICK, max_examples=400)
@given(
    role=st.sampled_from(["source", "features", "labels", "split"]),
    pieces=st.lists(st.sampled_from([*'ab01,,;\t \n\n\n"#.', "id", "from", "to", "weight"])),
)
def test_any_text_is_read_or_refused_with_its_file_named(write, role, pieces):
    files = {"source": write("graph.csv", "a,b\nb,0\n0,1\n")}
    path = write("split/train.csv", "".join(pieces))
    write("split/test.csv", "1\n")
    try:
        outcome = read_dataset(**files | {role: path.parent if role == "split" else path})
    except DataError as error:
        outcome = str(error)
    assert str(path.parent) in outcome if isinstance(outcome, str) else outcome.num_nodes > 0
