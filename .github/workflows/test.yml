# Runs the plain tests on each system, on the SwiftShader that comes with the runner's Chrome.
name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  plain:
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: ubuntu-24.04
            chrome: /opt/google/chrome
          - os: windows-2022
            chrome: C:/Program Files/Google/Chrome/Application
          - os: macos-15
            chrome: /Applications/Google Chrome.app
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install glslang, which has no wheel for Windows
        if: runner.os == 'Windows'
        run: |
          vcpkg install "glslang[tools]:x64-windows"
          echo "$VCPKG_INSTALLATION_ROOT/installed/x64-windows/tools/glslang" >> "$GITHUB_PATH"
      - name: Copy SwiftShader and its Vulkan loader to where vknorm looks for them
        shell: python
        env:
          CHROME: ${{ matrix.chrome }}
        run: |
          import os, shutil, sys
          from pathlib import Path

          source = next(Path(os.environ["CHROME"]).rglob("vk_swiftshader_icd.json")).parent
          target = Path(sys.prefix, "share", "vknorm", "swiftshader")
          target.mkdir(parents=True)
          for path in [*source.glob("*vk_swiftshader*"), *source.glob("*vulkan*")]:
              shutil.copy(path, target)
      - run: python -m pip install --editable ".[test-plain]"
      - run: vknorm info
      - run: python -m pytest --plain -n auto --dist loadfile
