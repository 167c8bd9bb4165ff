PYTHON ?= $(or $(shell sh deploy/python.sh),$(error no Python to use))
VENV := .venv
INSTALL := $(VENV)/bin/uv pip install --quiet --python $(VENV) --constraint requirements.lock
HEADERS := sh deploy/need.sh gcc pkg-config libsystemd-dev python3-dev
RUN := $(VENV)/bin/python
# uv compiles nothing as it installs, and the tests start hundreds of processes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test pytest lint tools install camera uninstall generated lock model benchmarks soak test-oldest test-arm test-systemd

help:  ## This list
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

demo: $(VENV)/.demo  ## Run the daemon on a simulated farm camera (SECONDS=N ends it)
	@$(VENV)/bin/framedrift demo $(if $(SECONDS),--seconds $(SECONDS))

# Only one apt can run at a time, so the headers come before the two halves that run side by side.
test: | $(VENV)/bin/uv  ## Fetch what the tests need, then lint and test
	@$(HEADERS)
	@$(MAKE) --no-print-directory -j 3 lint pytest

pytest: $(VENV)/.dev tools
	$(RUN) -m pytest -n 3 --dist worksteal

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check --quiet .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

tools:
	@sh tests/tools.sh

install:  ## As root: install or upgrade the service (CAMERA=name, GPU_WHEEL=file, PYTHON=path)
camera:  ## As root: add a site file for CAMERA=name (ADDRESS=host, LOGIN=user, BROKER=host, SITE=name)
uninstall:  ## As root: remove the service, keeping site files and anchors
install camera uninstall:
	@sh deploy/install.sh $@

generated: $(VENV)/.dev  ## Rewrite the schema, the page of keys and the dashboards
	$(RUN) -m framedrift schema > configs/site.schema.json
	$(RUN) -m framedrift.daemon.config.manual > docs/site-keys.md
	$(RUN) -m deploy.grafana.generate

lock: $(VENV)/.dev  ## Pin the newest versions of every dependency
	$(VENV)/bin/uv pip compile --quiet --universal --all-extras --python-version 3.10 --no-header --no-annotate \
		pyproject.toml --upgrade --output-file requirements.lock

model: $(VENV)/.dev  ## Train, or resume, the network on PHOTOGRAPHS="folder ..." and export it
	$(if $(PHOTOGRAPHS),,$(error name the folders of JPEGs: make model PHOTOGRAPHS="a b"))
	mkdir -p build
	MALLOC_MMAP_THRESHOLD_=1000000000 MALLOC_TRIM_THRESHOLD_=2000000000 $(RUN) -m framedrift.models.training.train build/checkpoint.pt $(PHOTOGRAPHS)
	$(RUN) -m framedrift.models.training.export build/checkpoint.pt models/homography.onnx

benchmarks: $(VENV)/.peers tools  ## Accuracy and speed beside the peers
	$(RUN) -m benchmarks.accuracy
	$(RUN) -m benchmarks.accuracy --field
	$(RUN) -m benchmarks.speed

soak: $(VENV)/.dev tools  ## A million frames with faults injected
	MALLOC_ARENA_MAX=2 $(RUN) -m benchmarks.soak

test-oldest: tools  ## The tests on the oldest supported set (OLDEST=python3.10)
	$(or $(OLDEST),python3.10) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet -e ".[demo,dev,systemd]" "numpy==1.26.*" "opencv-python-headless==4.11.*" "av==14.2.*"
	.venv-oldest/bin/python -m pytest -n 3 --dist worksteal

test-arm: $(VENV)/.dev  ## The same answers from aarch64 wheels under qemu-user
	sh tests/arm.sh $(RUN)

test-systemd: $(VENV)/.dev tools  ## As root: the installed service under systemd, in a container
	@sh deploy/need.sh debootstrap systemd-container
	$(RUN) -m pytest tests/deploy/booted.py

$(VENV)/bin/uv:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || sh deploy/need.sh python3-venv
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --constraint requirements.lock uv

$(VENV)/.demo: pyproject.toml requirements.lock | $(VENV)/bin/uv
	$(INSTALL) -e ".[demo]"
	@touch $@

$(VENV)/.dev: pyproject.toml requirements.lock | $(VENV)/bin/uv
	@$(HEADERS)
	$(INSTALL) -e ".[demo,dev,systemd,train]"
	@touch $@

# Without its own dependencies, one of which is a second OpenCV.
$(VENV)/.peers: $(VENV)/.dev
	$(INSTALL) --no-deps stabilo kornia kornia-rs tqdm
	@touch $@
