from carbonbench.core.block_settings import COLUMNS, Continual, whole_blocks

__all__ = ["COLUMNS", "Continual", "whole_blocks"]
