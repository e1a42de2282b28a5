"""Read the text in photos with RapidOCR, which was written for ONNX Runtime and runs on relay-ops unchanged.

pip install rapidocr
python examples/read_text.py page.png

The first run compiles RapidOCR's three networks. Later runs find them in the cache, whatever the size of the photo.
"""

import argparse

import relay_ops.onnxruntime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+")
    photos = parser.parse_args().photos

    relay_ops.onnxruntime.install()  # Before the library that imports onnxruntime.
    from rapidocr import RapidOCR

    engine = RapidOCR()
    for photo in photos:
        print(*engine(photo).txts or (), sep="\n")


if __name__ == "__main__":
    main()
