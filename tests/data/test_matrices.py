import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import kinhash as kh


def wide(text, **options):
    return kh.read(io.StringIO(text), layout="wide", **options).to_frame().rows()


def test_a_bare_matrix_is_numbered_from_zero():
    found = wide("0.5\t-1\t2\t\n-1\t3\t4\t\n", missing=-1)
    assert found == [(0, 0, 0.5), (0, 2, 2), (1, 1, 3), (1, 2, 4)]
    assert wide("1 250,5;(3)\n2;1\n")[:2] == [(0, 0, 1250.5), (0, 1, -3)]
    assert wide(",1.5\n2,\n") == [(0, 1, 1.5), (1, 0, 2)]


@pytest.mark.parametrize("corner", ["", "user", "site/service"])
@pytest.mark.parametrize(("a", "b", "x", "y"), [("a", "b", "x", "y"), (7, 8, 20, 10)])
def test_ids_in_the_first_row_and_column_are_seen(corner, a, b, x, y):
    found = wide(f"{corner};{x};{y}\n{a};1,5;\n{b};2;3\n")
    assert found == [(a, x, 1.5), (b, x, 2), (b, y, 3)]


def test_ids_on_one_side_only():
    assert wide("x,y\n1,\n1,2\n") == [(0, "x", 1), (1, "x", 1), (1, "y", 2)]
    assert wide("a,1.5,\nb,,2\n") == [("a", 0, 1.5), ("b", 1, 2)]


def test_a_first_row_that_could_be_either_is_not_guessed():
    with pytest.raises(kh.KinhashError, match="header=True or False"):
        wide("a,5,3\nb,4,1\n")
    assert len(wide("a,5,3\nb,4,1\n", header=False)) == 4
    assert wide("a,5,3\nb,4,1\n", header=True) == [("b", 5, 4), ("b", 3, 1)]


@pytest.mark.parametrize(
    "text",
    [
        "0.2\t0.3\t0.4\n0.5\t0.6\t0.7\n",
        "5,3,0,1\n4,0,0,1\n",
        "5,3,0,1,2,4\n4,0,0,1,1,1\n",
        "user,dune,heat\nalice,5,3\nbob,4,1\n",
        "user,10,20\n1,5,3\n2,4,1\n",
        ",dune,heat\nalice,5,3\nbob,4,1\n",
        ",10,20\n1,5,3\n2,4,1\n",
    ],
)
def test_a_wide_matrix_is_never_misread_as_triples(text):
    with pytest.raises(kh.KinhashError, match='layout="wide"'):
        kh.read(io.StringIO(text))


def test_a_first_column_that_could_be_either_is_not_guessed():
    with pytest.raises(kh.KinhashError, match='user="who"'):
        wide("who,x\n1,5\n2,4\n")
    assert wide("x,who\n5,1\n4,2\n", user="who") == [(1, "x", 5), (2, "x", 4)]


def test_a_bad_cell_is_named():
    with pytest.raises(kh.KinhashError, match='line 3, column "y"'):
        wide("user,x,y\na,1,2\nb,3,oops\n")


def test_a_pandas_pivot_keeps_its_labels():
    frame = pd.DataFrame([[1, np.nan], [2, 3]], index=[7, 5], columns=["x", "y"])
    found = kh.read(frame, layout="wide").to_frame().rows()
    assert found == [(7, "x", 1), (5, "x", 2), (5, "y", 3)]
    numbered = kh.read(pd.DataFrame([[1, 2]], index=["a"]), layout="wide").to_frame().rows()
    assert numbered == [("a", 0, 1), ("a", 1, 2)]


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix, sparse.lil_array])
def test_a_sparse_matrix_has_users_as_rows(form):
    matrix = form(np.array([[0, 2, 0], [3, 0, 4]]))
    data = kh.read(matrix, user_ids=["b", "a"], item_ids=[30, 20, 10])
    assert data.to_frame().rows() == [("b", 20, 2), ("a", 30, 3), ("a", 10, 4)]
    assert (data.schema.kind, kh.read(matrix > 0).schema.kind) == ("ratings", "implicit")


def test_a_huge_shape_costs_nothing():
    matrix = sparse.coo_array(([2.0], ([10**11], [5])), shape=(10**12, 10**12))
    assert kh.read(matrix).to_frame().rows() == [(10**11, 5, 2)]


@pytest.mark.parametrize("matrix", [np.ones((2, 3)), sparse.csr_array(np.ones((2, 3)))])
def test_wrong_id_lists_are_refused_with_both_shapes(matrix):
    with pytest.raises(kh.KinhashError, match=r"2 x 3.*3 users x 2 items; transpose"):
        kh.read(matrix, layout="wide", user_ids=[1, 2, 3], item_ids=["x", "y"])
    with pytest.raises(kh.KinhashError, match=r"2 x 3.*1 users x 3 items"):
        kh.read(matrix, layout="wide", user_ids=[1])
    with pytest.raises(kh.KinhashError, match="stands twice"):
        kh.read(matrix, layout="wide", user_ids=[1, "1"])
