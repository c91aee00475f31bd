- id: freezelint
  name: freezelint
  description: Checks freeze lists, LoRA targets and other name patterns against the real model
  entry: freezelint check
  # The hook's environment has no torch: models are built in the project's own interpreter.
  language: python
  # Makefiles and shell scripts may have no suffix.
  files: &inputs |
    (?ix)
    \.(py|ipynb|ya?ml|json|jsonc|json5|toml|gin|cfg|ini)$
    | \.(sh|bash|zsh|slurm|slrm|sbatch|sub|pbs|qsub|lsf|bsub|job|mk)$
    | (^|/)(freezelint\.lock|[^./]+)$
  # Editing a model or a config breaks patterns in files that the commit does not touch.
  pass_filenames: false
  require_serial: true
  # The summary counts unverified sites, which a bare "Passed" would hide.
  verbose: true

- id: freezelint-no-build
  name: freezelint (source only)
  description: Reports what the source alone shows, for services that lack the project's environment
  entry: freezelint check --no-build --ignore FZ002
  language: python
  files: *inputs
  pass_filenames: false
  require_serial: true
  verbose: true

- id: freezelint-system
  name: freezelint
  description: Uses the freezelint and the torch of the active environment
  entry: freezelint check --python python
  language: system
  files: *inputs
  pass_filenames: false
  require_serial: true
  verbose: true
