PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
INSTALL := $(BIN)/python $(PIP_INSTALL) --editable
JARS := $(patsubst tests/%-pom.xml,.jars/%,$(wildcard tests/*-pom.xml))
ENVIRONMENT ?= dist/environment.tar.gz

.PHONY: setup demo test test-long lint docs bench environment hbase java

setup: .venv/installed

demo: java .venv/installed
	@$(BIN)/tastemill demo

test: java .venv/installed-dev $(if $(shell command -v mvn),$(JARS))
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not long'

test-long: java .venv/installed-dev .jars/hbase
	$(BIN)/pytest -m long

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/python docs/reference.py

bench: java .venv/installed-bench $(JARS)
	$(BIN)/python benchmarks/similar.py
	$(BIN)/python benchmarks/profiles.py
	$(BIN)/python benchmarks/lsh_and_baskets.py
	$(BIN)/python benchmarks/publish.py
	$(BIN)/python benchmarks/night.py
	$(BIN)/python benchmarks/tags.py
	$(BIN)/python benchmarks/live.py
	$(BIN)/python benchmarks/serve.py

# For spark-submit --archives. Spark brings its own pyspark to the executors.
environment:
	mkdir -p "$(dir $(ENVIRONMENT))"
	folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && \
	  mkdir "$$folder/source" && cp -R lib pyproject.toml setup.py README.md "$$folder/source" && \
	  $(PYTHON) -m venv "$$folder/venv" && \
	  "$$folder/venv/bin/python" $(PIP_INSTALL) --no-compile "$$folder/source[redis]" && \
	  "$$folder/venv/bin/python" -m pip uninstall --quiet --yes pyspark py4j pip && \
	  tar -cf - -C "$$folder/venv" . | gzip -1 > "$(ENVIRONMENT)"

hbase: java .venv/installed .jars/hbase
	@$(BIN)/python tests/servers.py

.jars/%: tests/%-pom.xml
	rm -rf $@ $@.partial
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies -DoutputDirectory="$(CURDIR)/$@.partial"
	mv $@.partial $@

java:
	@command -v "$${JAVA_HOME:+$$JAVA_HOME/bin/}java" > /dev/null || { \
	  echo 'No Java found. Spark needs Java 17 or later: `apt install default-jre-headless` or `brew install openjdk@17`.'; exit 2; }

$(BIN)/python:
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing tastemill into .venv; the first time takes a minute or two."
	@$(INSTALL) .
	@touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) ".[$*]"
	@touch $@
