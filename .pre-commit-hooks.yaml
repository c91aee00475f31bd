- id: freezelint
  name: freezelint
  description: Checks freeze lists, LoRA targets and other name patterns against the real model
  entry: freezelint check
  # The hook's environment has no torch: models are built in the project's own interpreter.
  language: python
  files: (?i)\.(py|ipynb|ya?ml|json|jsonc|json5|toml|gin|cfg|ini)$
  # Editing a model or a config breaks patterns in files that the commit does not touch.
  pass_filenames: false
  require_serial: true
  # The summary counts unverified sites, which a bare "Passed" would hide.
  verbose: true
