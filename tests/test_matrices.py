import numpy as np
import pytest
from scipy import sparse

from qrlib.matrices import sparse_pays, to_dense


@pytest.mark.parametrize("n", [100, 1_000_000])
@pytest.mark.parametrize("p", [5, 70, 500])
@pytest.mark.parametrize("filled", [2, 30, 200])
def test_a_design_built_sparse_is_never_made_dense_again(n, p, filled):
    assert sparse_pays(n, p, filled, is_sparse=True) >= sparse_pays(n, p, filled)


def test_only_a_sparse_matrix_is_copied_to_be_dense():
    X = np.eye(3)
    assert to_dense(X) is X
    np.testing.assert_array_equal(to_dense(sparse.csr_array(X)), X)
