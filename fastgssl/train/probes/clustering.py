"""How well clusters of embeddings agree with classes."""

import warnings
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fastgssl.train.probes.rows import (
    MAX_FITTED_ROWS,
    CannotScoreError,
    Rows,
    as_matrix,
    at_most,
    standardised,
)


@dataclass(frozen=True)
class ClusteringResult:
    """The accuracy and the normalised mutual information of a clustering, in percent.

    >>> ClusteringResult(accuracy=70.0, nmi=55.0).nmi
    55.0
    """

    accuracy: float
    nmi: float


def clustering_scores(embeddings: Rows, labels: Tensor, *, seed: int = 0) -> ClusteringResult:
    """k-means with a cluster for each class: accuracy under the best matching, and NMI.

    `embeddings` is [N, D] and `labels` is [N], with -1 where there is none.

    >>> labels = torch.arange(60) % 3
    >>> clustering_scores(torch.eye(3)[labels], labels).accuracy
    100.0
    """
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics.cluster import contingency_matrix, normalized_mutual_info_score

    rows = at_most(np.flatnonzero(labels.numpy() >= 0), MAX_FITTED_ROWS, seed)
    y = labels.numpy()[rows]
    if (num_classes := len(np.unique(y))) < 2:
        raise CannotScoreError("clustering scores need two classes")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        means = KMeans(num_classes, n_init=10, random_state=seed % 2**32)
        clusters = means.fit_predict(standardised(as_matrix(embeddings), rows))
    counts = contingency_matrix(y, clusters)
    matched = counts[linear_sum_assignment(counts, maximize=True)].sum()
    nmi = normalized_mutual_info_score(y, clusters)
    return ClusteringResult(100 * float(matched) / len(y), 100 * float(nmi))
