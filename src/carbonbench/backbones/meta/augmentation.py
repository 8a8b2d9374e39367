from carbonbench.backbones.meta.dev_inputs import augmented

__all__ = ["augmented"]
