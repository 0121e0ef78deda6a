"""Times headrace against Paddle Inference, with oneDNN and its graph passes on."""

from peer import main

SHAPES = {
    "fluid_facemask_ssd": (1, 3, 260, 260),
    "ppocr_v2_cls": (1, 3, 48, 192),
    "ppocr_v2_rec_en": (1, 3, 32, 320),
    "ppocr_v3_det": (1, 3, 640, 640),
}

if __name__ == "__main__":
    main("paddle", SHAPES)
