# Copy to .github/workflows/ in a backend's repository. It checks the backend in shards, and fails
# a pull request only for a change from lockstep-baseline.txt.
#
# Set the repository variable LOCKSTEP_DEB_URL to a .deb built with CPack on the runner's system,
# and edit BACKEND and the step that builds it.
name: lockstep

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  BACKEND: plugin:build/backend.so
  LOCKSTEP_DEB_URL: ${{ vars.LOCKSTEP_DEB_URL }}

jobs:
  shard:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - name: Install Lockstep
        run: curl -fsSL "$LOCKSTEP_DEB_URL" -o /tmp/lockstep.deb && sudo apt-get update && sudo apt-get install -y /tmp/lockstep.deb
      - name: Build the backend
        run: cmake -B build && cmake --build build
      - name: Check one shard
        env:
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ strategy.job-total }}
        # The merge decides the outcome, so a shard has done its job once it has a report.
        run: |
          lockstep check --backend "$BACKEND" --shard "$SHARD/$SHARDS" \
            --json "shard-$SHARD.json" --bundle bundles || test -s "shard-$SHARD.json"
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: |
            shard-*.json
            bundles

  gate:
    needs: shard
    # A skipped job would count as a pass. With a shard missing, the merge fails.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Install Lockstep
        run: curl -fsSL "$LOCKSTEP_DEB_URL" -o /tmp/lockstep.deb && sudo apt-get update && sudo apt-get install -y /tmp/lockstep.deb
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          merge-multiple: true
      - name: Merge and judge
        run: |
          lockstep merge shard-*.json --baseline lockstep-baseline.txt \
            --markdown "$GITHUB_STEP_SUMMARY" --junit junit.xml --html report.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: |
            junit.xml
            report.html
