"""LINQS's `NAME.content` (id, features, class) and `NAME.cites` (cited, citing)."""

from pathlib import Path

import numpy as np

from fastgssl.data.dataset import DataError, Dataset
from fastgssl.data.edges import distinct_edges
from fastgssl.data.features import no_features, with_features
from fastgssl.data.files import parsing
from fastgssl.data.limits import check_text_size
from fastgssl.data.targets import with_text_labels
from fastgssl.data.wording import counted, quoted


def read_linqs(content_file: Path, name: str, *, directed: bool = False) -> Dataset:
    import pandas as pd

    def read(file: Path, dtype: type | dict[int, type]) -> pd.DataFrame:
        check_text_size(file, file.stat().st_size)
        return pd.read_csv(file, sep=r"\s+", header=None, dtype=dtype, keep_default_na=False)

    cites_file = content_file.with_suffix(".cites")
    if not cites_file.is_file():
        raise DataError(f"{cites_file} is missing, and a LINQS dataset needs it")
    with parsing(content_file, "LINQS content"):
        content = read(content_file, {0: str})
        ids = pd.Index(content[0])
        x = content.iloc[:, 1:-1].to_numpy(np.float32)
    if ids.has_duplicates:
        raise DataError(f"{content_file} lists {quoted(ids[ids.duplicated()][0])} twice")
    with parsing(cites_file, "LINQS citations"):
        cites = read(cites_file, str)
        edges = np.stack([ids.get_indexer(cites[1]), ids.get_indexer(cites[0])])
    known = (edges >= 0).all(0)
    edge_index = distinct_edges(edges[:, known], len(ids), directed=directed)
    dataset = Dataset(name=name, x=no_features(len(ids)), edge_index=edge_index, ids=ids.tolist())
    if left_out := int((~known).sum()):
        what = counted(left_out, "citation")
        dataset = dataset.noting(f"Left out {what} of papers that {content_file.name} lacks.")
    dataset = with_features(dataset, content_file, x)
    return with_text_labels(dataset, content.iloc[:, -1].astype(str).tolist(), "classes")
