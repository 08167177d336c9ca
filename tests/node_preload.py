"""What the fork server loads once, in place of each process that it starts. It starts no thread."""

import numpy as np

import kinhash.cli.agreement
import kinhash.cli.main
import kinhash.cli.node
import kinhash.cli.relay
import kinhash.models.recommender
import kinhash.node.schedule
import kinhash.node.status
import kinhash.relay.api
import kinhash.serving.api  # noqa: F401
from kinhash.privacy.clipping import Outer, clipped_sum

# Numba sets itself up at the first call of a kernel.
clipped_sum([Outer(np.arange(2), np.zeros(1, np.int32), np.ones(1), np.ones((1, 1)), 1, 1, 1)])
