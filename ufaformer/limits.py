"""Every limit on input. docs/posts.md states them for users."""

MIB = 1 << 20

MAX_IMAGE_BYTES = 48 * MIB
MAX_IMAGE_PIXELS = 120_000_000
MAX_IMAGE_SIDE = 65_535
MAX_JPEG_SCANS = 1_000  # ten is usual; each costs a pass over the picture, however few its bytes
MAX_IMAGES = 32

# Room for the largest image as base64, with a caption beside it.
MAX_RECORD_BYTES = 68 * MIB
MAX_JSON_DEPTH = 64
MAX_JSON_VALUES = 200_000
MAX_HTML_CHARS = 1_000_000
# These two go into the report, which must fit in a Kafka record.
MAX_ID_CHARS = 2_048
MAX_PASSED_CHARS = 100_000

# A longer caption is not refused: it is read this far, and its report is partial.
MAX_CAPTION_TOKENS = 1_024
MAX_CAPTION_CHARS = 20_000
