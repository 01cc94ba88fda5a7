name: CPU

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: cpu-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    steps:
      # A hosted runner promises 14 GB. The environments take about 24 GiB with the CUDA packages.
      - name: Free disk space
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
          df -h "$HOME"

      # Ubuntu restricts these, and the tests of where servers listen would be skipped.
      - name: Allow user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0

      - name: Install a Korean font for the browser tests
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends fonts-noto-cjk

      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0 # What runs is chosen from the history.

      - run: .ci/run --junitxml "$RUNNER_TEMP/junit.xml"
        env:
          CI_BASE: ${{ github.event.pull_request.base.sha || github.event.before }}

      - name: Keep the JUnit report
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: junit-${{ github.run_attempt }}
          path: ${{ runner.temp }}/junit.xml
          retention-days: 14
