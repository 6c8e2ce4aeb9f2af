"""The ways to run slotwise, each over one Runtime."""
