"""The metadata and the bytes of a wheel or an installed package."""
