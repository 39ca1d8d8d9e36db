PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install peers notebooks

demo: .venv/installed
	$(BIN)/bench run

test: .venv/installed-test
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed

notebooks: .venv/installed-notebooks
	$(BIN)/jupyter execute --inplace analysis/*.ipynb

# Without their dependencies, some of which are pinned to versions that would displace ours.
peers: .venv/installed
	$(BIN)/pip install --no-deps advex-uar pyautoattack torchattacks foolbox eagerpy
	$(BIN)/pip install --no-deps perceptual-advex recoloradv adv-lib adversarial-robustness-toolbox
	$(BIN)/pip install gitpython requests tqdm six scikit-learn

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "crossthreat needs Python 3.15 or later: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	@echo 'Installing; PyTorch takes a few minutes.'
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ .venv/installed
