# This workflow has not run. It was checked only with actionlint, and the tests have run only on
# Linux, so its first run on macOS and Windows may well find faults.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  UV_SYSTEM_PYTHON: "1"
  # The runners have no GPU, and the CUDA build of torch takes several gigabytes.
  UV_TORCH_BACKEND: cpu

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install uv
      - run: uv pip install -e '.[dev]'
      - run: ruff check .
      - run: ruff format --check .
      - run: lint-imports --no-logo
      - run: mypy
      - run: mypy --platform darwin train.py feedline datasets models hydra_plugins
      - run: mypy --platform win32 train.py feedline datasets models hydra_plugins

  test:
    name: ${{ matrix.system }}, Python ${{ matrix.python }}, ${{ matrix.versions }} versions
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.12", "3.13"]
        versions: [newest, lowest]
        # Some of the lowest versions are older than these Pythons.
        exclude:
          - { python: "3.12", versions: lowest }
          - { python: "3.13", versions: lowest }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install uv
      - if: matrix.versions == 'newest'
        run: uv pip install -e '.[dev]'
      - if: matrix.versions == 'lowest'
        run: |
          python tests/floors.py > "$RUNNER_TEMP/floors.txt"
          uv pip install -e '.[dev]' --constraints "$RUNNER_TEMP/floors.txt"
      - run: python -m pytest
