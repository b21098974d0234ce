# Save this as .github/workflows/speed.yml, and list fusetune's git URL in requirements.txt.
name: speed
on: pull_request

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit, and the base as its first parent
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - run: fusetune check suite.toml --against HEAD^
      - if: always()
        run: cat nightly/check.md >> "$GITHUB_STEP_SUMMARY"
