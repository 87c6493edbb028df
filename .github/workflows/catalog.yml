name: Refresh the catalog

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

jobs:
  refresh:
    runs-on: ubuntu-latest
    timeout-minutes: 330
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install --editable ".[dev]"
      # With the default settings this reads PyPI, the PyTorch index and the JAX page.
      # What it did read is worth keeping even if some wheels could not be.
      - id: build
        run: archpin catalog build --no-cache --timeout 60
        continue-on-error: true
      - run: pytest -m "not slow"
      - name: Propose the changes
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git add indexes
          git diff --cached --quiet && exit 0
          git switch -c "catalog-$GITHUB_RUN_ID"
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com commit -m "Refresh the catalog"
          git push origin HEAD
          gh pr create --fill
      - if: steps.build.outcome == 'failure'
        run: exit 1
