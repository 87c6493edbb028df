"""With no GPU, archpin should pick what uv picks. Print each difference, with pip's choice."""

import json
import subprocess
import sys

from measure import ARCHPIN, PIP, UV, clean_environment
from packaging.utils import canonicalize_name
from packaging.version import Version

PROJECTS = [
    *(
        "jupyterlab",
        "django-allauth[socialaccount]",
        "fastapi[standard]",
        "scrapy",
        "sphinx",
        "poetry",
        "awscli",
    ),
    *(
        "celery[redis]",
        "pandas[excel,plot]",
        "scikit-image",
        "streamlit",
        "dvc[s3]",
        "mlflow",
        "dbt-postgres",
    ),
    *("langchain", "mkdocs-material", "ansible-lint", "geopandas", "prefect", "apache-airflow"),
]


def output(command, given=""):
    return subprocess.run(
        command, input=given, env=clean_environment(), text=True, capture_output=True, check=True
    ).stdout


def main():
    for project in sys.argv[1:] or PROJECTS:
        plan = json.loads(
            output(
                [
                    *ARCHPIN,
                    "resolve",
                    project,
                    "--gpu",
                    "none",
                    "--format",
                    "json",
                    "--python",
                    sys.executable,
                ]
            )
        )
        ours = {each["name"]: Version(each["version"]) for each in plan["packages"]}
        lines = output(
            [*UV, "pip", "compile", "-", "--no-header", "--no-annotate", "--python", sys.executable], project
        )
        uv = {name: Version(version) for name, version in (line.split("==") for line in lines.split())}
        if ours == uv:
            print(f"{project}: the same {len(ours)} packages as uv", flush=True)
            continue
        report = json.loads(
            output([*PIP, "install", "--dry-run", "--ignore-installed", "--quiet", "--report", "-", project])
        )
        pip = {
            canonicalize_name(each["metadata"]["name"]): Version(each["metadata"]["version"])
            for each in report["install"]
        }
        print(f"{project}: {'the same as pip, not uv' if ours == pip else 'differs from both'}", flush=True)
        for name in sorted(ours.keys() | uv.keys() | pip.keys()):
            if not ours.get(name) == uv.get(name) == pip.get(name):
                print(f"  {name}: archpin {ours.get(name)}, uv {uv.get(name)}, pip {pip.get(name)}")


if __name__ == "__main__":
    main()
