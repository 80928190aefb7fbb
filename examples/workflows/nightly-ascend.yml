# Copy to .github/workflows/. The runner needs 8 cards, CANN and the label `ascend`.
name: Nightly on Ascend
on:
  schedule:
    - cron: "0 18 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: ascend
jobs:
  cards:
    runs-on: [self-hosted, linux, ascend]
    timeout-minutes: 600
    steps:
      - uses: actions/checkout@v4
      - name: Sweeps and system tests
        shell: bash
        run: |
          # shellcheck source=/dev/null
          source /usr/local/Ascend/ascend-toolkit/set_env.sh
          make nightly CLUSTER=ascend
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports
          path: reports/
