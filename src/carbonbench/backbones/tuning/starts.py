from carbonbench.backbones.tuning.outer_loop import learn_start

__all__ = ["learn_start"]
