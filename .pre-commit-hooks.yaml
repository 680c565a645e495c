# require_serial: gpulint reads the whole project for any file, and runs in parallel by itself.
- id: gpulint
  name: gpulint
  description: Report multi-GPU bugs in PyTorch code.
  entry: gpulint check
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: gpulint-fix
  name: gpulint fix
  description: Apply gpulint's safe fixes, and report what is left.
  entry: gpulint fix
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
