"""The scorer and the verdicts that the benchmarks rest on."""

import numpy as np
import pytest
from scipy import optimize, sparse

from benchmarks.report import faster, within
from benchmarks.scoring import completion_perplexity, halve_documents


def test_document_completion_against_a_direct_maximum():
    topics, alpha = np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]), 0.5
    seen, held = np.array([[2, 1, 0], [0, 1, 4]]), np.array([[1, 0, 1], [0, 2, 3]])

    def loss(share, counts):
        return -counts @ np.log([share, 1 - share] @ topics) - alpha * np.log(share * (1 - share))

    shares = [optimize.minimize_scalar(loss, bounds=(0, 1), args=(counts,)).x for counts in seen]
    expected = np.exp(-np.sum(held * np.log([[share, 1 - share] for share in shares] @ topics)) / held.sum())
    found = completion_perplexity(topics * [[10], [3]], alpha, sparse.csr_array(seen), sparse.csr_array(held))
    assert found == pytest.approx(expected, rel=1e-4)


def test_halves_share_out_each_documents_tokens():
    counts = np.random.default_rng(0).poisson(2, (6, 8))
    seen, held = (half.toarray() for half in halve_documents(sparse.csr_array(counts)))
    assert np.array_equal(seen + held, counts)
    assert np.array_equal(seen.sum(1), counts.sum(1) // 2)
    assert min(seen.min(), held.min()) == 0


def test_verdicts():
    assert [faster("", ours, 8, target=4, quality="").met for ours in (2, 2.1, np.inf)] == [True, False, False]
    assert [within("", ours, 1, slack=0.003).met for ours in (0.5, 1.002, 1.004, np.nan)] == [True, True, False, False]
