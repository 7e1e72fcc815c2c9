name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  linux:
    name: ${{ matrix.command }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, cargo xtask slow, cargo xtask arm64]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - name: Load the modules that the lab never loads itself
        run: sudo modprobe --all br_netfilter ip_tables ip6_tables nf_tables overlay vxlan
      # The tasks install their tools and kernels from Debian.
      - name: Run as root on Debian
        env:
          COMMAND: ${{ matrix.command }}
        run: >-
          docker run --rm --privileged --cgroupns=host --env CI --env COMMAND
          --volume "$PWD:/nettrace" --workdir /nettrace
          --volume "$RUNNER_TEMP/bin/micromamba:/usr/local/bin/micromamba:ro"
          --tmpfs /tmp:exec
          rust:1.95-bookworm
          sh -ec 'git config --global safe.directory /nettrace; rustup component add clippy rustfmt; $COMMAND'

  macos:
    runs-on: macos-14
    timeout-minutes: 30
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked
      - name: Replay every recorded capture
        run: |
          for capture in tests/captures/format-*/*.capture*; do
            gzip -dcf "$capture" >"$RUNNER_TEMP/capture"
            status=0
            target/debug/nettrace replay "$RUNNER_TEMP/capture" --html "$RUNNER_TEMP/page" || status=$?
            case $status in 0 | 1 | 3) ;; *) exit 1 ;; esac
          done
