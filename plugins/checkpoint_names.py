"""What a checkpoint's name says of its weights."""

import re

NAMES_A_FORMAT = re.compile(
    r"(?<![a-z])(gguf|awq|gptq|(nv|mx)?fp[48]|int[48]|w[48]a\d+|[48]-?bit)(?![a-z\d])", re.IGNORECASE
)
