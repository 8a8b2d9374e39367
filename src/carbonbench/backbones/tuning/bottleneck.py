from carbonbench.backbones.tuning.adapter_sites import Bottleneck

__all__ = ["Bottleneck"]
