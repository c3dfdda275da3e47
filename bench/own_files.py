"""Where planish's quantized files are kept between runs."""

import argparse
from collections.abc import Callable
from pathlib import Path

from common import CACHE, cached, file_name

_refreshed: set[Path] = set()


def own_file(args: argparse.Namespace, model: str, variant: str, make: Callable[[Path], object]) -> Path:
    """Nothing tells when planish's encodings change, so the user does: with another --key, or with --refresh."""
    path = CACHE / "planish" / file_name(args.key) / model / f"{variant}.planish"
    if args.refresh and path not in _refreshed:
        path.unlink(missing_ok=True)
        _refreshed.add(path)
    return cached(path, make)
