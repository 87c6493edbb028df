"""Bounds on input, each far above real use. docs/configuration.md lists them."""

MIB = 1 << 20

PAGE_BYTES = 64 * MIB
ZIP_DIRECTORY_BYTES = 32 * MIB
METADATA_BYTES = 16 * MIB
#: Bytes inflated from one library in search of device code.
INFLATED_BYTES = 1024 * MIB
#: Bytes fetched from one wheel in search of device code.
SURVEY_BYTES = 128 * MIB
#: Bytes fetched from either end of one library in search of its symbols, and the size of one such table.
LIBRARY_END_BYTES = 16 * MIB
TABLE_BYTES = 32 * MIB
#: Bytes fetched in search of what would work, once nothing fits.
REMEDY_BYTES = 128 * MIB
INPUT_FILE_BYTES = 16 * MIB
INCLUDE_DEPTH = 32
RESOLVER_ROUNDS = 20_000
