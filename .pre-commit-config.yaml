default_install_hook_types: [pre-commit, pre-push]
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, shellcheck, mypy and import-linter
        entry: scripts/lint
        language: script
        pass_filenames: false
        stages: [pre-commit]
      - id: quick-tests
        name: the quick tests
        entry: scripts/test --quick
        language: script
        pass_filenames: false
        always_run: true
        stages: [pre-push]
