version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
      allow-unused: true # some apply only with or without the fake tag
  exclusions:
    generated: strict
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
