from kinhash.models.baselines.pcc import PUIPCC as PUIPCC
