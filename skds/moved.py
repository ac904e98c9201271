"""The last users of this path are moving to `skds.pickling`."""

from skds.pickling import public as public
