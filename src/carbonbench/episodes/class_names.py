from carbonbench.core.episode import class_key

__all__ = ["class_key"]
