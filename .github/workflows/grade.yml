# Grades submissions/NAME.zip and submissions/NAME/ into grades/NAME/.
# book/reference/hosted_grading.md says how to use it.
name: Grade an assignment

on:
  workflow_dispatch:
    inputs:
      assignment:
        description: The assignment's name, such as munich_rent
        required: true
      column:
        description: Words from the heading of its gradebook column, if any are needed
        required: false

permissions:
  contents: write

concurrency: grade

jobs:
  grade:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      NAME: ${{ inputs.assignment }}
      COLUMN: ${{ inputs.column }}
    steps:
      - name: Refuse a public repository
        if: ${{ !github.event.repository.private }}
        run: |
          echo "Anyone could read the grades here. Make the repository private first."
          exit 1

      - uses: actions/checkout@v7
        with:
          ref: ${{ github.ref }} # Its tip, which a run that was ahead may have moved.

      - name: Install the sandbox
        run: |
          sudo apt-get update
          sudo apt-get install -y apparmor-profiles bubblewrap python3-venv
          sudo install -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d
          sudo apparmor_parser --replace /etc/apparmor.d/bwrap-userns-restrict

      - name: Install qrlib
        run: |
          python3 -m venv .venv
          .venv/bin/pip install --requirement binder/requirements.txt
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"

      - name: Grade
        id: grade
        run: |
          found=no
          for source in "submissions/$NAME.zip" "submissions/$NAME"; do
            if [ -e "$source" ]; then
              found=yes
              qrlib grade "$source" --assignment "$NAME" --out "grades/$NAME"
            fi
          done
          if [ "$found" = no ]; then
            echo "There is no submissions/$NAME.zip or submissions/$NAME/."
            exit 1
          fi

      - name: Fill in the gradebook
        run: |
          if [ -f "submissions/$NAME.csv" ]; then
            # Status 1 says that a grade was left out, which the report explains.
            qrlib gradebook "submissions/$NAME.csv" --grades "grades/$NAME" \
              ${COLUMN:+--column "$COLUMN"} > "grades/$NAME/gradebook.txt" || [ $? = 1 ]
            cat "grades/$NAME/gradebook.txt"
          fi

      - name: Keep the results
        # Also after a failure, so that the next run goes on from here.
        if: ${{ always() && steps.grade.outcome != 'skipped' }}
        run: |
          [ -d "grades/$NAME" ] || exit 0
          git config user.name "$GITHUB_ACTOR"
          git config user.email "$GITHUB_ACTOR@users.noreply.github.com"
          git add --force -- "grades/$NAME"
          git diff --cached --quiet || git commit --message "Grade $NAME"
          git pull --rebase
          git push

      - uses: actions/upload-artifact@v7
        with:
          name: grades
          path: |
            grades/${{ inputs.assignment }}
            !grades/${{ inputs.assignment }}/results
          retention-days: 7
