name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/spanreel-components
            ~/.cache/uv
          key: components-${{ hashFiles('constraints.txt', 'tests/real/components.py', 'tests/real/Modelfile.*') }}
      - run: .ci/run

  versions:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      matrix:
        target: [test-3.12, test-3.13, test-3.14, test-3.15, test-lowest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.15
            3.14
            3.13
            3.12
            3.11
      - run: make ${{ matrix.target }}
