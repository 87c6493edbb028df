- id: archpin-pin
  name: archpin pin
  description: Pin the GPU requirements to builds that run on the project's GPUs.
  entry: archpin pin --no-input
  language: python
  files: (^|/)(requirements[^/]*\.txt|pyproject\.toml)$
  require_serial: true
