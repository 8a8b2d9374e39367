from carbonbench.core.block_settings import COLUMNS, Continual, whole_blocks
from carbonbench.episodes.shift_settings import RISING_SHIFTS

__all__ = ["COLUMNS", "RISING_SHIFTS", "Continual", "whole_blocks"]
