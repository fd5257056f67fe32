name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  xtask:
    name: ${{ matrix.command }}
    strategy:
      fail-fast: false
      matrix:
        command: [ci, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # `package` serves the repository to Cargo as a git dependency.
          fetch-depth: 0
      - uses: dtolnay/rust-toolchain@1.100.1
        with:
          components: clippy, rustfmt
      # With micromamba on the path, xtask takes a prebuilt RocksDB and MinIO.
      - uses: mamba-org/setup-micromamba@v2
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.command }}
      - run: cargo xtask ${{ matrix.command }}
