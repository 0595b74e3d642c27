"""The published datasets, against their published counts and against PyG's readers."""

import warnings

import pytest
import torch

from fastgssl.data import read_dataset


def read(data_root, folder):
    if not (data_root / folder).is_dir():
        pytest.skip(f"FASTGSSL_DATA has no {folder}")
    return read_dataset(data_root / folder)


def assert_same_edges(ours, theirs):
    assert sorted(ours.edge_index.T.tolist()) == sorted(theirs.edge_index.T.tolist())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "nodes", "edges", "features", "classes"),
    [
        ("linqs/cora", 2708, 5278, 1433, 7),
        ("facebook", 22470, 170823, 4714, 4),
        ("coauthor/CS", 18333, 81894, 6805, 15),
        ("tu/IMDB-BINARY", 19773, 96531, 32, 2),
        ("tu/REDDIT-BINARY", 859254, 995508, 32, 2),
    ],
)
def test_counts(data_root, folder, nodes, edges, features, classes):
    dataset = read(data_root, folder)
    assert dataset.x.shape == (nodes, features)
    assert dataset.edge_index.shape == (2, 2 * edges)
    assert dataset.labels.unique().tolist() == list(range(classes))
    assert (dataset.split is not None) == (data_root / folder / "split").is_dir()


@pytest.mark.parametrize("name", ["Cora", "CiteSeer"])
def test_planetoid_equals_pyg(data_root, name):
    from torch_geometric.io import read_planetoid_data

    ours = read(data_root, f"planetoid/{name}")
    with warnings.catch_warnings(action="ignore"):
        theirs = read_planetoid_data(str(data_root / "planetoid" / name / "raw"), name)
    assert torch.equal(ours.x.to_dense(), theirs.x)
    assert_same_edges(ours, theirs)
    labelled = theirs.x.any(1)  # PyG gives class 0 to the nodes that CiteSeer skips.
    assert torch.equal(ours.labels, torch.where(labelled, theirs.y, -1))
    masks = (theirs.train_mask, theirs.val_mask, theirs.test_mask)
    for rows, mask in zip(vars(ours.split).values(), masks, strict=True):
        assert torch.equal(rows, mask.nonzero()[:, 0])


@pytest.mark.parametrize("name", ["MUTAG", "PTC_MR"])
def test_tu_equals_pyg(data_root, name):
    from torch_geometric.io import read_tu_data

    ours = read(data_root, f"tu/{name}")
    theirs, slices, _ = read_tu_data(str(data_root / "tu" / name / "raw"), name)
    starts = slices["x"][:-1].repeat_interleave(slices["edge_index"].diff())
    assert torch.equal(ours.edge_index, theirs.edge_index + starts)
    assert torch.equal(ours.edge_attr, theirs.edge_attr)
    assert torch.equal(ours.x, theirs.x)
    assert torch.equal(ours.labels, theirs.y)
