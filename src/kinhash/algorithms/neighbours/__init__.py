"""User-based collaborative filtering over hashed neighbours, from two papers.

- "Improved LSH for privacy-aware and robust recommender system with sparse data in edge
  environment": SerRec_sparsity-LSH, with multi-probe search. Equation numbers are this paper's.
- SerRec_SimHash, which finds probable friends by SimHash and real ones by Pearson correlation.

The papers' own settings are the models' arguments. `settings` has those of what goes beyond them.
"""
