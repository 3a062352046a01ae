name: sandbin
description: Runs a file or a snippet of untrusted code in a sandbox, with no network and hard limits.
branding:
  icon: box
  color: yellow

inputs:
  file:
    description: The program's path. Give this or `code`.
  code:
    description: The program itself.
  language:
    description: By default, from the file's extension.
  stdin:
    description: Text for the program to read.
  timeout:
    description: The wall-clock limit.
    default: 30s
  memory:
    description: The memory limit.
    default: 128M
  check:
    description: Whether a verdict other than `ok` fails the step.
    default: "true"

outputs:
  verdict:
    description: ok, error, timeout, memory_limit and so on.
    value: ${{ steps.run.outputs.verdict }}
  exit-code:
    description: Empty after a signal, or if the program never ran.
    value: ${{ steps.run.outputs.exit-code }}
  stdout:
    description: What the program wrote there. It is untrusted text.
    value: ${{ steps.run.outputs.stdout }}
  stderr:
    description: What the program or its compiler wrote there. It is untrusted text.
    value: ${{ steps.run.outputs.stderr }}

runs:
  using: composite
  steps:
    - shell: bash
      run: |
        if [ ! -x "$RUNNER_TEMP/sandbin/bin/sandbin" ]; then
          python3 -I -m venv "$RUNNER_TEMP/sandbin"
          "$RUNNER_TEMP/sandbin/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
        fi
    - id: run
      shell: bash
      env:
        INPUT_FILE: ${{ inputs.file }}
        INPUT_CODE: ${{ inputs.code }}
        INPUT_LANGUAGE: ${{ inputs.language }}
        INPUT_STDIN: ${{ inputs.stdin }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_MEMORY: ${{ inputs.memory }}
        INPUT_CHECK: ${{ inputs.check }}
      run: |
        "$RUNNER_TEMP/sandbin/bin/python" -I "$GITHUB_ACTION_PATH/deploy/action.py"
