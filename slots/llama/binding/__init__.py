"""The native libraries: loading them, their devices and their memory."""
