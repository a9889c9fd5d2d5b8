"""Input past these limits is refused before it is worked on. docs/inputs.md lists them."""

MIB = 2**20

IMAGE_BYTES = 32 * MIB
IMAGE_PIXELS = 25_000_000
IMAGES_IN_A_CASE = 32

SAMPLE_FILES = 200_000
# What an archive or an .npz may expand to, and what samples may take once decoded.
SAMPLE_BYTES = 4096 * MIB
FEWEST_SAMPLES = 20

SMALLEST_SIDE = 8
LARGEST_SIDE = 1024
MOST_CLASSES = 1000

NAME_LENGTH = 200
TABLE_BYTES = 16 * MIB
BULK_ROWS = 10_000

MODEL_UPLOAD_BYTES = 2048 * MIB
CASE_UPLOAD_BYTES = 128 * MIB
BUNDLE_BYTES = 4096 * MIB
OTHER_BODY_BYTES = 4 * MIB

TOKEN_DAYS = 3650
FAILED_SIGN_INS_A_MINUTE = 20
