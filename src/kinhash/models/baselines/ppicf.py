from kinhash.models.baselines.pcc import PPICF as PPICF
