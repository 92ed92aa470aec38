PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
DEMO := runs/demo

.PHONY: setup demo test test-long lint

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/python tools/train_eval.py --gin_configs configs/quickstart.gin --model_dir $(DEMO)
	$(BIN)/t2r rollout $(DEMO)/export/latest --env metaworld/pick-place-v3 --episodes 50 \
		--video $(DEMO)/rollout.mp4 --video_episodes 1
	$(BIN)/t2r report $(DEMO) --output $(DEMO)/report.html

# Three, so that two cores stay busy while a test waits for its processes.
test: setup
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile -m 'not long'

test-long: setup
	$(BIN)/python -m pytest --numprocesses 2 -m long

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
