"""Ratings and service quality, by variational Bayesian matrix factorisation.

The method is that of Lim and Teh (2007), "Variational Bayesian approach to movie rating
prediction", with biases, and with priors whose means are regressed on features (Agarwal and Chen
2009, "Regression-based latent factor models"). For user u and item i:

    y_ui = x_u . v_i + noise, of precision tau * tau_u * tau_i, Gaussian or Student's
    x_u ~ N(f_u A, diag(1 / alpha)),  v_i ~ N(g_i B, diag(1 / beta))

`y` is a standardised value (`transform`). The rows `x` and `v` hold two biases and the latent
factors, and have a fully factorised Gaussian posterior (`posterior`). `f` and `g` are features
(`priors`). `inference` climbs the evidence lower bound, from sums over users (`passes`).
For QoS with times, `tracking` adds states that drift, and `forecast` answers from both.
"""
