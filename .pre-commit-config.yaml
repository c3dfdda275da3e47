repos:
  - repo: local
    hooks:
      - id: lint
        name: clang-format, ruff, mypy and shellcheck
        entry: scripts/lint --fix
        language: system
        pass_filenames: false
