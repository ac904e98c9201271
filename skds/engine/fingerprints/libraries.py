"""Which libraries count by their version, and which of their names read what skds cannot see.

Python code outside these libraries is followed like the user's own, and compiled code is opaque.
"""

import hashlib
import re
import sys
import sysconfig
from functools import cache
from pathlib import Path

# These compute from their arguments, or open their files through Python, where that is seen.
_TRANSPARENT = """
    abc array base64 binascii bisect builtins bz2 calendar cmath codecs collections colorsys
    contextlib copy copyreg csv dataclasses datetime decimal difflib enum fnmatch fractions
    functools genericpath glob gzip hashlib heapq html io ipaddress itertools json logging lzma math
    ntpath numbers operator pathlib posixpath re statistics string struct tarfile textwrap tomllib
    types typing unicodedata warnings wave xml zipfile zlib zoneinfo
    ast.literal_eval os.PathLike os.fsdecode os.fspath os.listdir os.scandir os.sep os.walk
    posix.fspath posix.listdir posix.scandir random.Random sys.float_info sys.maxsize time.sleep
    urllib.parse uuid.SafeUUID uuid.UUID
    PIL awkward awkward_cpp cv2 dateutil numpy pandas pyarrow pytz scipy skds sklearn
"""
# Of those, these read the clock, the environment, a hidden random state, code by its name, or
# files from compiled code.
_UNSEEN = r"""
    builtins\.(eval|exec|globals|input|__import__)$
    .*\.(now|utcnow|today|expandvars)$
    (genericpath|ntpath|posixpath)\.(get[a-z]+|l?exists|is(file|dir|link))$
    numpy\.random\.(?!default_rng$|bit_generator$|mtrand$)[a-z][a-z_]*$
    awkward\b.*\.(metadata_)?from_(parquet|feather|avro_file|safetensors)$
    cv2\.(imread|imcount|Video|FileStorage|Cascade|dnn|read)
    pandas\b.*\.(read_(?!csv|fwf|json|table)\w+|eval|HDFStore|ExcelFile)$
    pyarrow\b.*\.(_?(parquet|dataset|feather|csv|json|orc|fs|ipc)\b|memory_map|OSFile|input_stream)
    scipy\.(datasets|io\.mm(read|info))
    skds\b.*\.(open|from_(npy|npz|hdf5|folder|config))$
"""
# What a function does with these, once it has the module under another name, is safe.
_SAFE_WHOLE = ("math", "numpy", "scipy")
# Their objects keep state outside Python, so there is no use in following them.
_FRAMEWORKS = ("h5py", "jax", "jaxlib", "keras", "tensorflow", "tf_keras", "torch")

_IS_TRANSPARENT = re.compile(rf"_?({'|'.join(map(re.escape, _TRANSPARENT.split()))})(\.|$)")
_IS_UNSEEN = re.compile("|".join(_UNSEEN.split()))
_PACKAGES = {name.partition(".")[0] for name in _TRANSPARENT.split()}.union(_FRAMEWORKS)


class Opaque(Exception):
    """A function uses something whose changes skds cannot follow. The message names it."""

    def asking_for(self, argument: str, subject: str) -> TypeError:
        return TypeError(
            f"Cannot tell when {subject} changes, since its function uses something opaque "
            f"({self}). Pass {argument}=, and change that whenever the function's results would."
        )


def is_library(module: str) -> bool:
    """Tell whether a module is listed here or comes with Python, and is no user's namesake."""
    name = module.partition(".")[0]
    package = sys.modules.get(name)
    if name in sys.stdlib_module_names:
        path = getattr(package, "__file__", None)
        if path is None:
            return not hasattr(package, "__path__")
        return path.startswith((sysconfig.get_path("stdlib"), *_compiled_folders()))
    return name in _PACKAGES and hasattr(package, "__version__")


@cache
def _compiled_folders() -> tuple[str, ...]:
    names = ("lib-dynload", "DLLs")
    return tuple(folder for folder in sys.path if Path(folder).name in names)


def is_installed(module: str) -> bool:
    """Tell whether a module is a library, or lies among those that pip installed."""
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return is_library(module) or bool({"site-packages", "dist-packages"} & set(Path(path).parts))


def versioned(name: str, is_whole_module: bool = False) -> tuple[str, str]:
    """Return a library's dotted name with the library's version, or raise `Opaque`."""
    package = name.partition(".")[0]
    is_safe = package in _SAFE_WHOLE and "random" not in name if is_whole_module else True
    if not (is_safe and _IS_TRANSPARENT.match(name)) or _IS_UNSEEN.match(name):
        raise Opaque(name)
    return name, str(getattr(sys.modules.get(package), "__version__", ""))


def environment() -> tuple[object, ...]:
    """Describe what every cache depends on: Python, numpy, and skds down to its source."""
    return sys.version_info[:3], versioned("numpy"), versioned("skds"), _source_digest()


@cache
def _source_digest() -> str:
    hashed = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        hashed.update(path.read_bytes())
    return hashed.hexdigest()
