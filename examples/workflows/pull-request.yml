# Copy to .github/workflows/. It needs no accelerator.
name: Sharding
on: pull_request
permissions:
  contents: read
jobs:
  virtual-devices:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test ARGS="--junitxml reports/unit.xml"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports
          path: reports/
