"""Fetch Kompute's source into the build folder and apply our patches. CMake runs this."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import patch_ng

HERE = Path(__file__).parent
PIN = HERE / "kompute.txt"
NEEDED = ("LICENSE", "src/", "external/fmt/", "external/Vulkan-Headers/include/")


def find_archive(folder: Path) -> Path:
    """Return the source package: the user's own copy, or one that pip downloads."""
    if local := os.environ.get("VKNORM_KOMPUTE_SOURCE"):
        return Path(local)
    if not any(folder.glob("kp-*.tar.gz")):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(folder)]
        pinned = ["--no-deps", "--no-binary", "kp", "--require-hashes", "-r", str(PIN)]
        # The pip that builds vknorm names our backend's folder, where Kompute's is not to be found.
        variables = {k: v for k, v in os.environ.items() if "_BACKEND_PATH" not in k}
        if subprocess.run(download + pinned, env=variables, check=False).returncode:
            sys.exit(
                "Kompute's source could not be downloaded. For an offline build, set "
                "VKNORM_KOMPUTE_SOURCE to a copy of kp-0.8.1.tar.gz."
            )
    return next(folder.glob("kp-*.tar.gz"))


def unpack(archive: Path, target: Path) -> None:
    """Write the parts that we compile, once the archive's hash is known to be right."""
    if not archive.is_file():
        sys.exit(f"VKNORM_KOMPUTE_SOURCE must name the file kp-0.8.1.tar.gz; got {archive}")
    if hashlib.sha256(archive.read_bytes()).hexdigest() not in PIN.read_text():
        sys.exit(f"{archive} does not have the hash in {PIN}")
    with tarfile.open(archive) as tar:
        for member in tar:
            name = member.name.partition("/")[2]
            if name.startswith(NEEDED) and (content := tar.extractfile(member)):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (target / name).write_bytes(content.read())


def main(target: Path) -> None:
    patches = sorted(HERE.glob("patches/*.patch"))
    digest = hashlib.sha256(b"".join(p.read_bytes() for p in [PIN, *patches])).hexdigest()
    stamp = target / f"patched-{digest}"
    if stamp.exists():
        return
    shutil.rmtree(target, ignore_errors=True)
    unpack(find_archive(target.parent), target)
    for path in patches:
        patch = patch_ng.fromfile(str(path))
        if not (patch and patch.apply(strip=0, root=str(target))):
            sys.exit(f"{path.name} does not apply")
    stamp.touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
