"""Write indexes/torch-exports.xz from PyPI's torch wheels for Linux on x86-64. It reads about 7 MB of each.

python tools/digest_exports.py
"""

from packaging.version import Version

from archpin import limits
from archpin.frameworks.torch import exports
from archpin.frameworks.torch.plugin import PLUGIN
from archpin.jobs.options import Options
from archpin.jobs.session import Session
from archpin.wheels import observations

OLDEST = Version("1.7")


def main():
    limits.TABLE_BYTES *= 8  # Some releases before 2.0 end with large tables for debuggers.
    with Session(Options(torch_index="off", jax_index="off")) as session:
        sources, found = session.connect(), {}
        files = sources.finder.files("torch", lambda tags: "linux" in tags and tags.endswith("x86_64"))
        wheels = {
            file.version: file for file in sorted(files, key=lambda file: (file.version, file.filename))
        }
        for version, file in wheels.items():
            if version >= OLDEST and file.is_wheel and not version.is_prerelease:
                hashes = sources.reader.wheels.observe(file, observations.exports(PLUGIN))
                print(f"{version}: {len(hashes)} symbols", flush=True)
                if hashes:
                    found[str(version)] = hashes
    exports.PATH.write_bytes(exports.render(found))


if __name__ == "__main__":
    main()
