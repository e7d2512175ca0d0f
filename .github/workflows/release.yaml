# Publishes a tag such as v0.2.0. CONTRIBUTING.md lists the variable and the secrets that this needs.
name: Release
on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2

      - name: Check the tag
        run: |
          : "${REPOSITORY:?set the variable IMAGE_REPOSITORY}"
          grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" manifests/chart/Chart.yaml ||
            { echo "::error::the chart's appVersion is not ${GITHUB_REF_NAME#v}"; exit 1; }

      - name: Build the chart, the plain YAML and the CLI
        run: make dist

      - name: Push the image
        env:
          USER_NAME: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          buildah login --username "$USER_NAME" --password-stdin "${REPOSITORY%%/*}" <<<"$PASSWORD"
          make push-all IMAGE="$REPOSITORY:${GITHUB_REF_NAME#v}"

      # This comes last, so that no release names an image that is missing.
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes "Install with \`--set image.repository=$REPOSITORY\`."
