name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  checks:
    uses: ./.github/workflows/checks.yaml

  macos:
    runs-on: macos-14
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo xtask dist
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: target/dist/*.tar.gz
          if-no-files-found: error

  publish:
    needs: [checks, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/download-artifact@v4
        with:
          name: macos
          path: target/dist
      - name: Build
        run: |
          export NETTRACE_IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME"
          echo "NETTRACE_IMAGE=$NETTRACE_IMAGE" >>"$GITHUB_ENV"
          NETTRACE_REPOSITORY_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" cargo xtask dist
      - name: Check that the tag is the version
        run: test "$(target/dist/nettrace --version)" = "nettrace ${GITHUB_REF_NAME#v}"
      - name: Publish one image for both architectures
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          skopeo copy oci-archive:target/dist/nettrace-image.tar "docker://$NETTRACE_IMAGE-amd64"
          skopeo copy oci-archive:target/dist/nettrace-image-arm64.tar "docker://$NETTRACE_IMAGE-arm64"
          docker buildx imagetools create --tag "$NETTRACE_IMAGE" "$NETTRACE_IMAGE-amd64" "$NETTRACE_IMAGE-arm64"
      - name: Publish the tarballs, the chart, the manifests and the checksums
        env:
          GH_TOKEN: ${{ github.token }}
        run: >-
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          --notes "Image: \`$NETTRACE_IMAGE\`"
          target/dist/*.tar.gz target/dist/*.tgz target/dist/*.yaml target/dist/SHA256SUMS
          docs/report.schema.json
