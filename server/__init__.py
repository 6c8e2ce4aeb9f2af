"""Text, JSON and HTTP around the scheduler."""

import slotwise.slots  # noqa: F401 (importing it installs the aliases for old names)
