#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
"""Builds the HTML API reference, and fails if any public declaration is undocumented."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

DECLARATION_PATHS = (
    "compounddef[@kind='file']",
    "compounddef[@kind='struct']",
    "compounddef[@kind='union']",
    ".//memberdef",
    ".//enumvalue",
)


def get_description(declaration: ElementTree.Element) -> str:
    return "".join(
        text
        for tag in ("briefdescription", "detaileddescription")
        for description in declaration.findall(tag)
        for text in description.itertext()
    ).strip()


def find_undocumented(xml_directory: Path) -> Iterator[str]:
    """Yields a message for each omission, including those that Doxygen 1.9.4 accepts.

    It does not warn about enumerators, or about the contents of a header without a file comment.
    """
    for path in sorted(xml_directory.glob("*.xml")):
        root = ElementTree.parse(path)
        for declaration in (item for query in DECLARATION_PATHS for item in root.findall(query)):
            name = declaration.findtext("name") or declaration.findtext("compoundname") or ""
            description = get_description(declaration)
            if "@" in name:  # Doxygen's name for an anonymous struct or union
                continue
            if not description:
                yield f"{name} is not documented"
            elif declaration.get("kind") == "function" and "Calling thread" not in description:
                yield f"{name} is not documented with @threads"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--doxygen", default="doxygen", help="the Doxygen program")
    parser.add_argument("--version", default="", help="the project version to show")
    parser.add_argument("--depfile", type=Path, help="where to list the headers for Ninja")
    parser.add_argument("output_directory", type=Path, help="the HTML directory to replace")
    parser.add_argument("inputs", nargs="+", type=Path, help="headers and include directories")
    args = parser.parse_args()

    roots = [path.resolve() if path.is_dir() else path.resolve().parent for path in args.inputs]
    headers = [
        header.resolve()
        for path in args.inputs
        for header in (sorted(path.rglob("*.h")) if path.is_dir() else [path])
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        settings = {
            "INPUT": headers,
            "STRIP_FROM_PATH": roots,
            "STRIP_FROM_INC_PATH": roots,
            "OUTPUT_DIRECTORY": [temporary_directory],
            "PROJECT_NUMBER": [args.version],
        }
        config = Path(__file__).with_name("Doxyfile").read_text()
        for key, values in settings.items():
            config += f"{key} = " + " ".join(f'"{value}"' for value in values) + "\n"
        status = subprocess.run([args.doxygen, "-"], input=config, text=True).returncode
        errors = list(find_undocumented(Path(temporary_directory, "xml")))
        for error in errors:
            print(f"error: {error}", file=sys.stderr)
        if status or errors:
            return 1
        # Only an earlier reference is removed, never an unrelated directory.
        if (args.output_directory / "doxygen.css").exists():
            shutil.rmtree(args.output_directory)
        shutil.copytree(
            Path(temporary_directory, "reference"), args.output_directory, dirs_exist_ok=True
        )
    if args.depfile:
        # The directories make a new header a dependency too.
        dependencies = sorted({*headers, *(header.parent for header in headers)})
        escaped = " ".join(str(path).replace(" ", "\\ ") for path in dependencies)
        args.depfile.write_text(f"{args.output_directory}: {escaped}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
