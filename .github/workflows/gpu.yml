# Every notebook and benchmark on a self-hosted GPU machine. See docs/contributor/gpu-testing.md.
name: GPU

# Never add a pull request trigger: it would run a stranger's code on that machine.
on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      matrix:
        description: Run every language under both runners, which takes six times as long
        type: boolean
        default: false

permissions:
  contents: read

# A run needs the card to itself, so runs from all branches share one queue.
concurrency:
  group: gpu
  cancel-in-progress: false

defaults:
  run:
    shell: bash # Adds pipefail, so `tee` cannot hide a failure.

jobs:
  gpu:
    if: github.event_name == 'workflow_dispatch' || !github.event.repository.fork
    runs-on: [self-hosted, linux, x64, gpu]
    timeout-minutes: 1380
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Download the packages, models and images
        timeout-minutes: 120
        run: ./servinglab prefetch

      - name: Run the book once
        if: ${{ !inputs.matrix }}
        timeout-minutes: 240
        run: ./servinglab test --gpu --output "$RUNNER_TEMP/notebooks" --junitxml "$RUNNER_TEMP/junit.xml"

      - name: Run the whole matrix
        if: ${{ inputs.matrix }}
        timeout-minutes: 840
        run: ./servinglab test --gpu --matrix --output "$RUNNER_TEMP/notebooks" --junitxml "$RUNNER_TEMP/junit.xml"

      - name: Free the card for the benchmarks
        if: ${{ !cancelled() }}
        timeout-minutes: 5
        run: ./servinglab stop

      - name: Run the benchmarks
        if: ${{ !cancelled() }}
        timeout-minutes: 150
        run: ./servinglab bench --json | tee "$RUNNER_TEMP/benchmarks.jsonl"

      - name: Stop the servers
        if: always()
        timeout-minutes: 5
        run: ./servinglab stop

      - name: Keep the executed notebooks
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: notebooks-${{ github.run_attempt }}
          path: ${{ runner.temp }}/notebooks
          retention-days: 14

      - name: Keep the JUnit report
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: junit-${{ github.run_attempt }}
          path: ${{ runner.temp }}/junit.xml
          retention-days: 14

      - name: Keep the benchmarks
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: benchmarks-${{ github.run_attempt }}
          path: ${{ runner.temp }}/benchmarks.jsonl
          retention-days: 90
