"""First-order MAML (Finn et al., 2017): meta-training takes the inner gradients as constants."""

from carbonbench.methods.maml import Maml


class FirstOrderMaml(Maml):
    version = 1
    second_order = False
