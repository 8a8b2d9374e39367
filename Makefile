PYTHON ?= python3
BIN := .venv/bin
# Without PEP 517, the older pip of a system's Python cannot build the packages that have no wheel.
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --use-pep517 --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest

.PHONY: run test test-slow test-slurm test-conda lint format reference stored manual bench pins

# Or a venv that failed for want of ensurepip, as on a bare Debian, would pass for a whole one.
.DELETE_ON_ERROR:

run: .venv/installed
	@$(BIN)/python -m carbonbench.cli run

# The tests start hundreds of processes, which would each compile where bytecode is not written.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q src
	$(PYTEST) --numprocesses auto --maxprocesses 4 --dist loadfile

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

test-slurm test-conda: test-%: .venv/installed-dev
	$(PYTEST) -m slow tests/launch/test_$*.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/snakefmt Snakefile workflow/rules

reference: .venv/installed-dev
	$(BIN)/python scripts/config_reference.py
	$(BIN)/python scripts/table_reference.py
	$(BIN)/python scripts/command_reference.py
	$(BIN)/python scripts/python_reference.py

# Keeps a store, a results folder and exports of this version, which every later one must open.
stored: .venv/installed-dev
	PYTHONPATH=src:tests:scripts $(BIN)/python -m promises.storing

# Keeps a release's manual, whose examples every later one must run.
manual: .venv/installed-dev
	PYTHONPATH=src:tests:scripts $(BIN)/python -m promises.storing manual

# easyfsl asks for torchvision, which would replace the pinned torch. Its methods run without it.
bench: .venv/installed-bench .venv/autointent/installed
	$(PIP) --no-deps easyfsl==1.5.0
	$(BIN)/python benchmarks/agreement_easyfsl.py
	$(BIN)/python benchmarks/transductive_vs_easyfsl.py
	$(BIN)/python benchmarks/agreement_mteb.py
	$(BIN)/python benchmarks/icl_vs_lm_eval.py
	$(BIN)/python benchmarks/encoders_vs_peers.py
	$(BIN)/python benchmarks/encoder_memory.py
	$(BIN)/python benchmarks/flop_counter.py
	$(BIN)/python benchmarks/fast_paths.py
	$(BIN)/python benchmarks/agreement_setfit.py
	$(BIN)/python benchmarks/icl_share_of_peak.py
	$(BIN)/python benchmarks/icl_memory.py
	$(BIN)/python benchmarks/dry_run.py
	$(BIN)/python benchmarks/harness_overhead.py
	$(BIN)/python benchmarks/many_episodes.py
	$(BIN)/python benchmarks/stats_speed.py
	$(BIN)/python benchmarks/large_table.py
	$(BIN)/python benchmarks/near_duplicates.py
	$(BIN)/python benchmarks/tfidf_memory.py
	$(BIN)/python benchmarks/episode_scaling.py
	$(BIN)/python benchmarks/stats_coverage.py
	$(BIN)/python benchmarks/claims_coverage.py
	$(BIN)/python benchmarks/retrieval_speed.py
	$(BIN)/python benchmarks/racing.py
	$(BIN)/python benchmarks/runtimes.py
	$(BIN)/python benchmarks/portable_speed.py
	$(BIN)/python benchmarks/predict_memory.py
	$(BIN)/python benchmarks/head_scaling.py
	$(BIN)/python benchmarks/fit_uneven.py
	$(BIN)/python benchmarks/review_wrong_labels.py
	$(BIN)/python benchmarks/review_next_rows.py
	$(BIN)/python benchmarks/abstention.py
	$(BIN)/python benchmarks/cascade.py
	$(BIN)/python benchmarks/label_sets.py banking
	$(BIN)/python benchmarks/fit_vs_peers.py --autointent .venv/autointent/bin/python

# It needs older versions of sentence-transformers and transformers than ours.
.venv/autointent/installed: | .venv/pyvenv.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'autointent[sentence-transformers]==0.4.0' torch==2.13.0
	@touch $@

# Records what .venv holds, after you have upgraded something in it.
pins:
	{ head -n 1 constraints.txt; $(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//'; } > .venv/pins
	mv .venv/pins constraints.txt

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("CarbonBench needs Python 3.11 or newer. Name one, as in: make run PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing CarbonBench into .venv, which takes a few minutes the first time."
	@echo "On Linux, pip's torch is usually a CUDA build of several GB."
	@$(PIP) --editable .
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing CarbonBench and its $* tools into .venv."
	$(PIP) --editable '.[$*]'
	@touch $@ .venv/installed
