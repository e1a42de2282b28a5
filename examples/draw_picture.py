"""Draw the tutorial's picture, 224 pixels square: `python examples/draw_picture.py FILE`."""

import sys

from PIL import Image, ImageDraw, ImageFont


def boat(side: int) -> Image.Image:
    """It is drawn larger and then shrunk, which softens its edges as a camera would."""
    picture = Image.new("RGB", (896, 896), "lightskyblue")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((660, 70, 820, 230), fill="gold")
    draw.rectangle((0, 690, 896, 896), fill="steelblue")
    draw.polygon([(440, 120), (440, 620), (140, 620)], fill="whitesmoke", outline="slategray", width=5)
    draw.polygon([(470, 170), (730, 620), (470, 620)], fill="tomato")
    for foot in range(510, 730, 44):
        draw.line((470, 170, foot, 620), fill="maroon", width=6)
    draw.line((455, 90, 455, 650), fill="saddlebrown", width=14)
    draw.polygon([(130, 650), (770, 650), (680, 770), (220, 770)], fill="darkslategray")
    draw.text((450, 708), "relay-ops", fill="whitesmoke", anchor="mm", font=ImageFont.load_default(72))
    draw.text((350, 540), "224", fill="darkslategray", anchor="mm", font=ImageFont.load_default(64))
    return picture.resize((side, side), Image.Resampling.BICUBIC)


if __name__ == "__main__":
    boat(224).save(sys.argv[1])
