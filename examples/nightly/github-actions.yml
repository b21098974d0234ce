# Save this as .github/workflows/nightly.yml, and list fusetune's git URL in requirements.txt.
name: nightly tuning
on:
  schedule:
    - cron: "0 2 * * *"
  workflow_dispatch:
concurrency: nightly-tuning

jobs:
  tune:
    runs-on: ubuntu-latest # hosted runners have several kinds of CPU, and each gets its own results
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - uses: actions/cache/restore@v4
        with:
          path: |
            tuning.db*
            nightly/models
          key: tuning-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: tuning-
      - run: fusetune nightly suite.toml
      - run: fusetune lock suite.toml
      - if: always()
        run: fusetune db prune --db tuning.db --keep 5000
      - if: always()
        uses: actions/cache/save@v4
        with:
          path: |
            tuning.db*
            nightly/models
          key: tuning-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: nightly
          path: |
            nightly
            schedules.lock
