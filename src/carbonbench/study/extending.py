"""Moved to carbonbench.study.reading."""

from carbonbench.study.reading import SUITES, read_config, study_file

__all__ = ["SUITES", "read_config", "study_file"]
