"""Time the validation of a large stack beside one import of the same packages. Linux only.

python benchmarks/trials.py
"""

import statistics
import subprocess
import tempfile

from measure import ARCHPIN, UV, clean_environment, timed

STACK = ["transformers", "peft", "trl", "diffusers", "timm", "lightning"]
IMPORTS = f"import {', '.join(STACK)}; from trl import SFTTrainer; from diffusers import DiffusionPipeline"

with tempfile.TemporaryDirectory() as folder:
    variables = clean_environment(HF_HUB_OFFLINE="1")
    subprocess.run([*UV, "venv", "--quiet", "env"], cwd=folder, env=variables, check=True)
    install = [*ARCHPIN, "install", *STACK, "--gpu", "A100", "--python", "env"]
    commands = [install, [*install, "--no-validate"], ["env/bin/python", "-c", IMPORTS]]
    # The first round installs, and writes the bytecode.
    rounds = [[timed(each, folder, variables).seconds for each in commands] for _ in range(4)]
    validating, without, importing = map(statistics.median, zip(*rounds[1:], strict=True))
print(
    f"Validation adds {validating - without:.1f} s: {(validating - without) / importing:.2f} of one import ({importing:.1f} s)."
)
