"""The half of the default model that says how likely a user is to choose and like each item.

`docs/ranking.md` has the method. `ranker.py` scores in plain NumPy; `fit.py` needs Numba and SciPy.
"""
