"""Variational Bayesian matrix factorisation (Lim and Teh 2007), for ratings and QoS."""
