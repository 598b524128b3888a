name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 5 * * 1" # so that `make newest` meets new releases in a quiet week too

permissions:
  contents: read

jobs:
  check:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        targets: [test, lint, oldest old-deepagents, newest, --jobs 2 --output-sync live]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # The live tests get their servers from conda-forge. The runner already has Chromium.
      - if: endsWith(matrix.targets, 'live')
        uses: mamba-org/setup-micromamba@v2
      - run: make ${{ matrix.targets }}
