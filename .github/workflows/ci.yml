name: ci
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
env:
  CARGO_INCREMENTAL: 0
  KINDTEST_ENGINE: docker
  KINDTEST_OFFLINE: 0
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: Swatinem/rust-cache@v2
      - run: |
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
          go env GOPATH | sed 's|$|/bin|' >>"$GITHUB_PATH"
      - run: scripts/lint

  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        kubernetes: [v1.33.7, v1.34.3, v1.35.0, v1.36.1]
        partition: [1, 2]
        # A node image is built for one release of kind. The later entry overrides the earlier.
        include:
          - kind: v0.31.0
          - {kubernetes: v1.36.1, kind: v0.32.0}
    env:
      KINDTEST_NODE_IMAGE: kindest/node:${{ matrix.kubernetes }}
      KINDTEST_TIMEOUT_SCALE: 2
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - uses: taiki-e/install-action@nextest
      # The runner has a kind of its own, which `scripts/setup` would keep.
      - run: |
          go install sigs.k8s.io/kind@${{ matrix.kind }}
          go env GOPATH | sed 's|$|/bin|' >>"$GITHUB_PATH"
      # The suites run several nodes at once.
      - run: sudo sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=524288
      # Some tests fail a namespace on purpose, which does not belong in this run's summary.
      - run: env -u GITHUB_ACTIONS -u GITHUB_STEP_SUMMARY scripts/test --partition hash:${{ matrix.partition }}/2
      - if: matrix.partition == 1
        run: cargo test --locked --workspace --doc
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: reports-${{ matrix.kubernetes }}-${{ matrix.partition }}
          path: |
            target/kindtest
            ~/.local/state/kindtest/logs
      - if: always()
        run: scripts/exec target/debug/kindtest down

  # These runners cannot run containers, so nothing is tested there.
  macos:
    runs-on: macos-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - run: cargo build --locked -p kindtest -p kindtest-cli --features kindtest/rstest,kindtest/reaper,kindtest/webhooks

  install:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/check-install
