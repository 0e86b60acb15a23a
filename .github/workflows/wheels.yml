# NEVER RUN. It has only been checked with actionlint. The Linux wheels that have been tested came
# from scripts/build-wheel.sh, and the Windows one from scripts/test-windows.sh.
name: Wheels

on:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    name: ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        # Torch has no builds for Intel's Macs.
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # Inside the checkout, so that it is copied into Linux's container too.
      - name: Install the image libraries
        shell: bash
        run: >
          micromamba create --yes --prefix "$GITHUB_WORKSPACE/build/libraries" --no-deps
          --override-channels --channel conda-forge --file scripts/wheel-libraries.txt
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install "cibuildwheel>=3,<5"
      - run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl
