name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CCACHE_DIR: /tmp/ccache
  CCACHE_MAXSIZE: 1G

jobs:
  test:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The version comes from the tags and the history.
      - uses: actions/cache@v4
        with:
          path: /tmp/ccache
          key: ccache-test-${{ github.sha }}
          restore-keys: ccache-test-
      # The checkout belongs to another user than the container's.
      - run: git config --global --add safe.directory '*'
      - run: .ci/run

  wheels:
    runs-on: ubuntu-24.04
    # The wheels run wherever the C library is at least as new as this image's.
    container: python:${{ matrix.python }}-bookworm
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/cache@v4
        with:
          path: /tmp/ccache
          key: ccache-wheels-${{ matrix.python }}-${{ github.sha }}
          restore-keys: ccache-wheels-
      - run: git config --global --add safe.directory '*'
      - run: ./dev wheels
      - name: Compile and run a model from the wheel
        run: |
          python -m venv /tmp/user
          /tmp/user/bin/pip install dist/tensmith-*.whl
          /tmp/user/bin/tvmc compile apps/demo/digits.onnx -o /tmp/digits.so
          /tmp/user/bin/tvmc run /tmp/digits.so --print-time
      - uses: actions/upload-artifact@v4
        with:
          name: dist-python-${{ matrix.python }}
          path: dist
          if-no-files-found: error
