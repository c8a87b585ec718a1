name: A wrong result, an error, or a new GPU
description: Most GPUs have never run vknorm, so a report that all is well helps too.
body:
  - type: textarea
    attributes:
      label: What happened
      description: What you ran, what you expected and what you got. A few lines that repeat it are best.
  - type: textarea
    attributes:
      label: The output of `vknorm info`
      render: text
    validations:
      required: true
  - type: textarea
    attributes:
      label: The output of `vknorm check`
      description: It takes a few minutes. If it crashes, run `vknorm check -v` and paste the last lines.
      render: text
    validations:
      required: true
