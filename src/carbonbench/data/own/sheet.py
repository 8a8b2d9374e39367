from carbonbench.core.data_table import text_of

__all__ = ["text_of"]
