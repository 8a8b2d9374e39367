from carbonbench.backbones.meta.dev_inputs import ItemCache

__all__ = ["ItemCache"]
