"""The options that say how photos become a model's values, and results photos."""

import argparse
import dataclasses
import math

from relay_ops.errors import InputError
from relay_ops.preparation.options import LAYOUTS, Options


class _CommandOptions(Options):
    otherwise, freeing = "use a .npy file", "--shape"

    def name(self, option: str) -> str:
        return "--photo-input" if option == "inputs" else f"--{option.replace('_', '-')}"


def photo_options(arguments: argparse.Namespace) -> Options:
    return _CommandOptions(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)})


def refuse_unused_options(options: Options, *, takes_photo: bool, gives_photo: bool) -> None:
    needs = (
        (takes_photo or gives_photo, "scale mean std bgr layout", "applies to photos, but no input or output is one"),
        (gives_photo, "output_range keep_color labels", "applies to photo outputs, but there is none"),
        (takes_photo, "fit pad_to", "applies to photo inputs, but there is none"),
        (takes_photo, "keep_color", "needs a photo input to take the colours from"),
    )
    for is_met, names, reason in needs:
        for name in names.split():
            if getattr(options, name) and not is_met:
                raise InputError(f"{options.name(name)} {reason}")


def add_pixel_arguments(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group(
        "photos", "A pixel from 0 to 255 becomes (pixel * SCALE - MEAN) / STD. A photo output undoes this."
    )
    group.add_argument("--scale", type=_numbers, help="default: 1/255 for a float model, 1 for an 8-bit one")
    group.add_argument("--mean", type=_numbers, help="one number, or one per channel as in 0.485,0.456,0.406")
    group.add_argument("--std", type=_numbers, help="one number, or one per channel")
    group.add_argument("--bgr", action="store_true", help="the model's channels are blue, green, red")
    group.add_argument("--fit", action="store_true", help="resize a photo to the size that the model or --shape fixes")
    group.add_argument(
        "--pad-to", type=int, metavar="N", help="pad a photo's sides to multiples of N, and crop the results back"
    )
    group.add_argument(
        "--layout",
        type=str.upper,
        choices=LAYOUTS,
        help="where the channels are, if the model's type leaves it open",
    )
    group.add_argument(
        "--output-range",
        type=_number,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="the values for black and white in a photo output",
    )
    group.add_argument(
        "--keep-color", action="store_true", help="give a one-channel result the colours of the input photo"
    )
    group.add_argument("--labels", action="store_true", help="colour each pixel by its label, or by its best score")
    return group


def _number(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    try:
        value = float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number such as 0.5 or 1/255")
    return value


def _numbers(text: str) -> list[float]:
    return [_number(item) for item in text.strip("[]() ").split(",")]
