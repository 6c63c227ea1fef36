# Fails a pull request that makes a model in zoo/ worse than in baseline.json.
name: Model zoo
on: pull_request

jobs:
  zoo:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    env:
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install the importer, from a submodule, and then your build of the compiler
        run: pip install './third_party/onnx-importer[validate]' && pip install .
      - name: Compare with the baseline
        run: >
          onnx-importer zoo --output-dir build --test-data --timeout 600 --shard "$SHARD/2"
          --baseline baseline.json --report "report-$SHARD.json" --junit "junit-$SHARD.xml"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: zoo-${{ matrix.shard }}
          path: |
            report-*.json
            junit-*.xml
