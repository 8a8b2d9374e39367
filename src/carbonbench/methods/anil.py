"""ANIL (Raghu et al., 2020): MAML whose inner loop moves only the head, so features are reused."""

from carbonbench.methods.maml import Maml


class Anil(Maml):
    version = 1
    adapts_body = False
