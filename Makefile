# Everything that boots hosts runs as root, in the sealed test cloud.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
PYTHON := .venv/bin/python
SEALED := $(SUDO) $(PYTHON) -B -m testcloud
# The scenarios mostly wait, so more of them run at once than there are cores.
WORKERS ?= 8

.PHONY: demo test test-aws bench soak lint tools

demo: tools
	$(SEALED) -m testcloud.demo

test: tools
	$(SEALED) -m pytest -p no:cacheprovider -n $(WORKERS) --dist loadgroup $(ARGS)

test-aws: tools
	sh tests/aws-smoke.sh $(ARGS)

bench: tools
	$(SEALED) -m benchmarks $(ARGS)

soak: tools
	$(SEALED) -m benchmarks.soak $(ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-cache --no-logo
	.venv/bin/mypy
	.venv/bin/mypy --python-version 3.11 --package condor_cloud_hooks

tools: .venv/ready

.venv/ready: .python-version setup.cfg testcloud/install-tools.sh
	sh testcloud/install-tools.sh
	python3 -m venv --clear .venv
	$(PYTHON) -m pip install --quiet --editable '.[dev,scale,web]'
	touch $@
