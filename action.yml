name: freezelint
description: Checks freeze lists, LoRA targets and freezelint.lock against the real model
branding:
  icon: lock
  color: blue

inputs:
  args:
    description: Paths and options for `freezelint check`, quoted as in a shell
    default: ""
  python:
    description: The project's interpreter or environment. By default, the first one found that has torch
    default: ""
  working-directory:
    description: The folder to run in
    default: "."
  sarif-file:
    description: Also write the findings to this file, as SARIF
    default: ""

runs:
  using: composite
  steps:
    - name: Install freezelint
      id: install
      shell: bash
      # An environment of its own leaves the project's packages as they are.
      run: |
        home="$RUNNER_TEMP/freezelint"
        "$(command -v python || command -v python3)" -I -m venv "$home"
        linter="$home/bin/python"
        [ -e "$linter" ] || linter="$home/Scripts/python.exe"
        "$linter" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        echo "linter=$linter" >> "$GITHUB_OUTPUT"

    - name: Run freezelint
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # Inputs pass through the environment, so that no shell expands them.
      env:
        FREEZELINT_LINTER: ${{ steps.install.outputs.linter }}
        FREEZELINT_ARGS: ${{ inputs.args }}
        FREEZELINT_PYTHON: ${{ inputs.python }}
        FREEZELINT_SARIF: ${{ inputs.sarif-file }}
      run: |
        check() {
          "$FREEZELINT_LINTER" -I -c '
        import os, shlex, sys
        from freezelint.cli import main
        try:
            words = shlex.split(os.environ["FREEZELINT_ARGS"])
        except ValueError as error:
            print(f"freezelint: error: the input args cannot be read: {error}", file=sys.stderr)
            sys.exit(2)
        end = words.index("--") if "--" in words else len(words)
        python = ["--python", os.environ["FREEZELINT_PYTHON"]] if os.environ["FREEZELINT_PYTHON"] else []
        sys.exit(main(["check", *python, *words[:end], "--output-format", sys.argv[1], *words[end:]]))
        ' "$1"
        }
        status=0
        check github || status=$?
        if [ -n "$FREEZELINT_SARIF" ] && [ "$status" -le 1 ]; then
          mkdir -p "$(dirname "$FREEZELINT_SARIF")"
          check sarif > "$FREEZELINT_SARIF" || status=$?
        fi
        exit "$status"
