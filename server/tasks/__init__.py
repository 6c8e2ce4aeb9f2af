"""What slotwise can do with a model, free of any wire format."""
