# Builds the sdist, and from it the wheels. pyproject.toml configures cibuildwheel.
name: wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [".github/workflows/wheels.yml", "CMakeLists.txt", "native/**", "pyproject.toml"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz

  wheels:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2022]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: sdist
      - run: mkdir source && tar -xzf vknorm-*.tar.gz -C source --strip-components 1
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install glslang, which has no wheel for Windows
        if: runner.os == 'Windows'
        run: |
          vcpkg install "glslang[tools]:x64-windows"
          echo "$VCPKG_INSTALLATION_ROOT/installed/x64-windows/tools/glslang" >> "$GITHUB_PATH"
      - run: python -m pip install "cibuildwheel>=4,<5"
      - run: python -m cibuildwheel --output-dir ../wheelhouse
        working-directory: source
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
