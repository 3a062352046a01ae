name: Languages

on:
  push:
    paths:
      - sandbin/engine/languages/**
      - tests/languages/**
      - .ci/languages
      - .github/workflows/languages.yml
  pull_request:
    paths:
      - sandbin/engine/languages/**
      - tests/languages/**
      - .ci/languages
      - .github/workflows/languages.yml
  workflow_dispatch:

permissions:
  contents: read

jobs:
  languages:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      # As root, since the runner restricts user namespaces and delegates no cgroup.
      - run: sudo env "PATH=$PATH" .ci/languages
