"""A tuning method says what is trained. The loop, heads and costs come from its base."""

from carbonbench import Rates, TuningMethod


class Norms(TuningMethod):
    rates = Rates(text_encoder=1e-2, causal_lm=1e-2)  # other kinds get 1e-4

    def inject(self, model):  # runs once a worker
        for module in model.modules():
            if "Norm" in type(module).__name__:
                module.requires_grad_()
