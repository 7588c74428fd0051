"""The names of the row formats, and the one integer that tells the operators which is meant.

Its low byte is a rowpool_dtype, the next is float8's exponent bits, and the rest its exponent bias.
"""

from collections.abc import Iterable

_FLOAT8 = 7
# The rowpool_dtype, the bits of an element, and the bytes of a row's scale and bias.
_FORMATS = {
    "float32": (1, 32, 0),
    "float16": (2, 16, 0),
    "bfloat16": (3, 16, 0),
    "float8": (_FLOAT8, 8, 0),
    "int8": (8, 8, 4),
    "int4": (9, 4, 4),
    "int2": (10, 2, 4),
    "int8_back": (11, 8, 8),
    "int4_back": (12, 4, 4),
    "int2_back": (13, 2, 4),
}
_NAMES = {dtype: name for name, (dtype, _, _) in _FORMATS.items()}
_SIZES = {dtype: (bits, scales) for dtype, bits, scales in _FORMATS.values()}
_USUAL_FLOAT8 = (4, 7)
_RECIPES = ("default", "round_last")  # In the order of rowpool_recipe.


def _join(dtype: int, exponent_bits: int, exponent_bias: int) -> int:
    return dtype + (exponent_bits << 8) + (exponent_bias << 16)


def split_code(code: int) -> tuple[int, int, int]:
    """The rowpool_dtype, the exponent bits and the exponent bias."""
    return code & 0xFF, code >> 8 & 0xFF, code >> 16


def format_code(format: str, name: str = "format") -> int:
    if not isinstance(format, str):
        raise TypeError(f"{name} is {format!r}; it must be a string, such as 'int4'")
    if format == "float8":
        return _join(_FLOAT8, *_USUAL_FLOAT8)
    if format in _FORMATS:
        return _FORMATS[format][0]
    bits, _, bias = format.removeprefix("float8_e").partition("b")
    if not (
        format.startswith("float8_e") and bits.isdecimal() and bias.removeprefix("-").isdecimal()
    ):
        raise ValueError(
            f"{name} is {format!r}; it must be one of {tuple(_FORMATS)}, or name float8's "
            "exponent bits and bias as 'float8_e5b15' does"
        )
    if not (1 <= int(bits) <= 7 and 2 ** int(bits) - 127 <= int(bias) <= 119):
        raise ValueError(
            f"{name} is {format!r}; float8 has from 1 to 7 exponent bits, and a bias from "
            "2**bits - 127 to 119"
        )
    return _join(_FLOAT8, int(bits), int(bias))


def list_formats(formats: str | Iterable[str]) -> str | list[str]:
    """Checks one format for all tables, or one for each."""
    if isinstance(formats, str) or not isinstance(formats, Iterable):
        format_code(formats, "formats")
        return formats
    names = list(formats)
    if not names:
        raise ValueError("formats is empty; it must be one format, or one for each table")
    for index, name in enumerate(names):
        format_code(name, f"formats[{index}]")
    return names


def format_name(dtype: int, exponent_bits: int, exponent_bias: int) -> str:
    """The usual name. `format_code` refuses the result if the numbers name no format."""
    exponent = (exponent_bits, exponent_bias)
    if dtype in _NAMES and exponent == (_USUAL_FLOAT8 if dtype == _FLOAT8 else (0, 0)):
        return _NAMES[dtype]
    return f"{_NAMES.get(dtype, dtype)}_e{exponent_bits}b{exponent_bias}"


def row_bytes(code: int, dim: int) -> int:
    bits, scales = _SIZES[code & 0xFF]
    return (dim * bits + 7) // 8 + scales


def dim_filling(code: int, width: int) -> int:
    """The most elements that a row of `width` bytes holds."""
    bits, scales = _SIZES[code & 0xFF]
    return (width - scales) * 8 // bits


def align(size: int, alignment: int, code: int) -> int:
    """Rounds up to `alignment`, a power of two, and to the format's element."""
    multiple = max(alignment, _SIZES[code & 0xFF][0] // 8)
    return size + -size % multiple


def check_alignment(alignment: int, name: str) -> None:
    if not (isinstance(alignment, int) and 1 <= alignment <= 4096 and 4096 % alignment == 0):
        raise ValueError(f"{name} is {alignment!r}; it must be a power of two, up to 4096")


def recipe_code(recipe: str, format: str) -> int:
    if recipe not in _RECIPES:
        raise ValueError(f"recipe is {recipe!r}; it must be one of {_RECIPES}")
    if recipe != "default" and format != "int8":
        raise ValueError(f"recipe is {recipe!r}, which only 'int8' rows have, not {format!r}")
    return _RECIPES.index(recipe)
