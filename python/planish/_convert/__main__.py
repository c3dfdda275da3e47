"""The program that libplanish starts for a model that it cannot read itself; see src/convert/foreign.cpp."""

import argparse
import sys
from pathlib import Path

from planish._convert import convert, missing_package
from planish._errors import Error


def main() -> None:
    parser = argparse.ArgumentParser(prog="planish-convert", description="planish runs this program itself.")
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path, help="gets model.onnx or, after a refusal, error.txt")
    parser.add_argument("--trust-remote-code", action="store_true")
    parser.add_argument("--config-only", action="store_true", help="only check that a checkpoint can be converted")
    parser.add_argument("--repository")
    parser.add_argument("--revision")
    arguments = parser.parse_args()
    source, path = arguments.source, arguments.folder / "model.onnx"
    try:
        if source.is_dir() and not any(source.glob("saved_model.pb*")):
            from planish._convert.from_transformers import Checkpoint

            checkpoint = Checkpoint(source, arguments.trust_remote_code, arguments.repository, arguments.revision)
            if not arguments.config_only:
                checkpoint.convert(path)
        else:
            convert(source, None, path, arguments.trust_remote_code)
    except (Error, ModuleNotFoundError) as error:
        reason = error if isinstance(error, Error) else missing_package(error)
        (arguments.folder / "error.txt").write_text(str(reason), "utf-8", "replace")
        sys.exit(1)


if __name__ == "__main__":
    main()
