# A GitHub Actions workflow that migrates while the fleet is quiet. It needs a token, and not the store's password.
name: Migrate
on: workflow_dispatch
# A second run waits. Cancelling this one would leave its hold in place.
concurrency: {group: migrate, cancel-in-progress: false}
permissions: {contents: read}

jobs:
  migrate:
    runs-on: ubuntu-latest
    environment: production
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.13"}
      - name: Install becalm, at the version that the fleet runs
        run: pip install --requirement requirements.txt
      - name: Pause, migrate and resume
        env:
          BECALM_URL: ${{ vars.BECALM_URL }}
          BECALM_TOKEN: ${{ secrets.BECALM_TOKEN }}
        # If the migration fails, the hold stays. With one id, the next run takes it up, even from another commit.
        run: becalm window --all --id migrate --reason "Migration of $GITHUB_SHA" --timeout 5m -- ./migrate.sh
